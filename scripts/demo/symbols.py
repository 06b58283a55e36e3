"""The profile of each benchmark, with stacks and source lines, and the symbols and sections of the binary."""

import hashlib
from collections import defaultdict

import polars as pl

from perfdive.cli.arguments import DEMO_PATH
from perfdive.frames import cast_to_schema
from perfdive.model import LINE_COSTS, SECTIONS, STACKS, SYMBOL_NODES, SymbolTable
from scripts.demo import RUNS

BINARY, KERNEL, SOURCE_FILE = "thumbd", "[kernel.kallsyms]", "scale.cc"

# By compile unit and short name: the symbol, its size in each run, and its vectorized loops in each run.
FUNCTIONS = {
    "pool.cc": {"run": ("_ZN4pool6Worker3runEv", (652, 668), (0, 0))},
    SOURCE_FILE: {
        "resize_image": ("_ZN5scale12resize_imageERK5ImageRS0_", (980, 980), (0, 0)),
        "filter_row": ("_ZN5scale7LanczosILi3EE10filter_rowEPKfPfi", (1932, 3108), (2, 0)),
        "filter_column": ("_ZN5scale7LanczosILi3EE13filter_columnEPKfPhi", (1716, 1716), (2, 2)),
        "to_linear": ("_ZN5scale9to_linearEPKhPfm", (420, 420), (1, 1)),
        "compute_weights": ("_ZN5scale15compute_weightsEii", (1104, 1104), (0, 0)),
    },
    "effect.cc": {  # no benchmark calls these
        "blur": ("_ZN6effect4blurER5Imagef", (1420, 2264), (2, 0)),
        "sharpen": ("_ZN6effect7sharpenER5Imagef", (2444, 3956), (2, 0)),
        "denoise": ("_ZN6effect7denoiseER5Imagef", (2956, 4796), (2, 0)),
    },
    "jpeg.cc": {
        "decode_image": ("_ZN4jpeg12decode_imageEPKhm", (5240, 5240), (0, 0)),
        "decode_block": ("_ZN4jpeg7Huffman12decode_blockERNS_9BitReaderEPs", (1488, 1376), (0, 0)),
        "refill": ("_ZN4jpeg9BitReader6refillEv", (196, 196), (0, 0)),
        "idct_8x8": ("_ZN4jpeg8idct_8x8EPKsPhi", (2212, 2212), (2, 2)),
        "ycc_to_rgb": ("_ZN4jpeg10ycc_to_rgbEPKhS1_S1_Phm", (844, 844), (1, 1)),
    },
    "webp.cc": {
        "encode_image": ("_ZN4webp12encode_imageERK5Image", (6812, 6812), (0, 0)),
        "pick_best_mode": ("_ZN4webp14pick_best_modeERNS_10MacroblockE", (4380, 4380), (3, 3)),
        "quantize_block": ("_ZN4webp14quantize_blockEPsPKNS_6MatrixE", (588, 588), (1, 1)),
        "put": ("_ZN4webp10BoolWriter3putEbi", (232, 232), (0, 0)),
    },
}
EXTERNAL_BINARIES = {
    "__memcpy_generic": "libc.so.6",
    "__memset_generic": "libc.so.6",
    "__sinf": "libm.so.6",
    "do_page_fault": KERNEL,
    "clear_page": KERNEL,
}
# Each section's size in each run. Only .bss takes no space in the file.
SECTION_SIZES = {
    ".text": (301_216, 306_492),
    ".rodata": (78_104, 78_168),
    ".eh_frame": (21_560, 21_672),
    ".data": (3_808, 3_808),
    ".bss": (8_192, 8_192),
}
HEADER_BYTES = 2_944

# For each benchmark and stack, the samples of its last frame in each run.
STACK_SAMPLES = {
    "decode": {
        "run": (130, 124),
        "run;decode_image": (450, 437),
        "run;decode_image;decode_block": (5210, 4390),
        "run;decode_image;decode_block;refill": (1020, 998),
        "run;decode_image;idct_8x8": (3340, 3322),
        "run;decode_image;ycc_to_rgb": (1960, 1981),
        "run;decode_image;__memcpy_generic": (310, 318),
    },
    "resize": {
        "run": (260, 266),
        "run;resize_image": (210, 215),
        "run;resize_image;compute_weights": (890, 1010),
        "run;resize_image;compute_weights;__sinf": (480, 471),
        "run;resize_image;filter_row": (7420, 11260),
        "run;resize_image;filter_column": (6480, 6533),
        "run;resize_image;to_linear": (2210, 2188),
        "run;resize_image;to_linear;do_page_fault": (130, 132),
        "run;resize_image;to_linear;do_page_fault;clear_page": (350, 355),
    },
    "encode": {
        "run": (150, 153),
        "run;encode_image": (1140, 1148),
        "run;encode_image;pick_best_mode": (6120, 6149),
        "run;encode_image;pick_best_mode;quantize_block": (3050, 3041),
        "run;encode_image;quantize_block": (1220, 1210),
        "run;encode_image;put": (2940, 2987),
        "run;encode_image;__memset_generic": (420, 409),
    },
}
# The samples of the lines of SOURCE_FILE, each identified by a part of its text.
LINE_SAMPLES = {
    "filter_row": {
        "x < output_width": (190, 196),
        "kernel = &weights": (420, 431),
        "pixels = &input": (365, 352),
        "tap < tap_count": (880, 915),
        "sum += kernel": (5120, 8930),
        "output[x] = sum": (445, 436),
    },
    "filter_column": {
        "row < tap_count": (160, 171),
        "x < width": (1050, 1032),
        "sums[x] +=": (4380, 4421),
        "output[column] =": (890, 909),
    },
    "to_linear": {"index < size": (330, 321), "= srgb_table": (1880, 1867)},
}


def find_line_number(text):
    lines = DEMO_PATH.with_name(SOURCE_FILE).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return number


def build_profile_table(run_index):
    symbols = {name: fields[0] for functions in FUNCTIONS.values() for name, fields in functions.items()}
    node_by_key, samples_by_node, stacks = {}, defaultdict(float), []
    for benchmark, samples_by_stack in STACK_SAMPLES.items():
        for stack, samples in samples_by_stack.items():
            frames = [
                node_by_key.setdefault((benchmark, name), len(node_by_key)) for name in stack.split(";")
            ]
            samples_by_node[frames[-1]] += samples[run_index]
            stacks.append({"frames": frames, "cost": samples[run_index], "samples": samples[run_index]})
    nodes = [
        {"level": "symbol", "benchmark": benchmark}
        | {"binary": EXTERNAL_BINARIES.get(name, BINARY), "symbol": symbols.get(name, name)}
        for benchmark, name in node_by_key
    ]
    lines = [
        {"node": node_by_key["resize", name], "file": SOURCE_FILE, "line": find_line_number(text)}
        | {"cost": samples[run_index], "samples": samples[run_index]}
        for name, samples_by_text in LINE_SAMPLES.items()
        for text, samples in samples_by_text.items()
    ]
    costs = [samples_by_node[node] for node in node_by_key.values()]
    kinds = ["kernel" if node["binary"] == KERNEL else None for node in nodes]
    return SymbolTable(
        cast_to_schema(nodes, SYMBOL_NODES),
        pl.DataFrame({"cost": costs, "samples": costs, "kind": kinds}),
        run=RUNS[run_index],
        event="samples",
        unit="samples",
        stacks=cast_to_schema(stacks, STACKS),
        line_costs=cast_to_schema(lines, LINE_COSTS),
    )


def compute_code_hash(symbol, size):
    """A function's code changes only where its size does."""
    return hashlib.md5(f"{symbol}{size}".encode()).hexdigest()


def build_binary_table(run_index):
    sections = [
        (name, sizes[run_index], 0 if name == ".bss" else sizes[run_index])
        for name, sizes in SECTION_SIZES.items()
    ]
    total_size = sum(size for _, size, _ in sections)
    rows = [{"level": "binary", "size": total_size, "md5": compute_code_hash(BINARY, total_size)}]
    rows += [
        {"level": "symbol", "symbol": symbol, "section": ".text", "compile_unit": compile_unit}
        | {"size": sizes[run_index], "md5": compute_code_hash(symbol, sizes[run_index])}
        | {"vector_loops": loop_counts[run_index]}
        for compile_unit, functions in FUNCTIONS.items()
        for symbol, sizes, loop_counts in functions.values()
    ]
    frame = pl.DataFrame(rows).with_columns(binary=pl.lit(BINARY))
    return SymbolTable(
        cast_to_schema(frame, SYMBOL_NODES),
        frame.drop("level", "binary", "symbol"),
        run=RUNS[run_index],
        hash_source="demo",
        sections=pl.DataFrame([*sections, (None, 0, HEADER_BYTES)], SECTIONS, orient="row"),
    )
