"""Flame graphs of a synthetic thumbnail server, in which `filter_row` regressed and decoding improved."""

import random
from functools import partial
from pathlib import Path

from tests.tui.scenes import MEDIUM, Scene

# Each line is a frame, indented by its depth, with its self samples before and, if they changed, after.
CALL_TREE = """\
thumbd 0
 Server::accept_loop 60
  http::read_request 150
   http::parse_headers 520
    hash_insert 390
   recv 20
    tcp_recvmsg_[k] 330
     skb_copy_datagram_[k] 480
 Worker::run 40
  Job::decode 30
   jpeg::read_scanlines 210
    jpeg::decode_block 2100 1400
     huffman_lookup 1500 1100
    jpeg::idct_8x8 1250
    ycc_to_rgb 640
   exif::parse 180
    legacy_tag_table 260 0
  Job::resize 30
   resize_image 110
    Lanczos<3>::filter_row 2300 6100
     clamp_pixel 900
    Lanczos<3>::filter_column 2300
     transpose_tile 700
      memcpy 650
    compute_weights 260
     sinf 620
   to_linear 420
    powf 880
  Job::encode 40
   webp::encode 260
    analyze_segments 540
    quantize_block 820
     forward_dct 760
    write_tokens 610
   send 20
    tcp_sendmsg_[k] 280
     ip_queue_xmit_[k] 190
      dev_queue_xmit_[k] 560
"""


def write_profiles():
    generator = random.Random(1)
    for name, column in (("before", 0), ("after", -1)):
        stack, lines = [], []
        for line in CALL_TREE.splitlines():
            symbol, *counts = line.split()
            stack[len(line) - len(line.lstrip()) :] = [symbol]
            if count := round(int(counts[column]) * generator.uniform(0.98, 1.02)):
                lines.append(f"{';'.join(stack)} {count}\n")
        Path(f"{name}.folded").write_text("".join(lines))


create_scene = partial(Scene, write_inputs=write_profiles)
BOTH = "before.folded after.folded"

TITLE, ORDER = "Flame graphs", 32
SCENES = [
    create_scene("flame-differential", "What changed, and where", BOTH, "F k k", "140x21"),
    create_scene("flame", "One profile", "after.folded", "F k k", "140x21"),
    create_scene("flame-search", "`/` highlights matches", "after.folded", "F /tcp enter n"),
    create_scene("flame-inverted", "`t` starts from self cost", BOTH, "F t j"),
    create_scene(
        "flame-ascii", "Zoomed, in ASCII, without colour", f"{BOTH} --ascii", "F k enter", has_color=False
    ),
    create_scene("flame-calltree", "The call tree", f"{BOTH} --view calltree", size=MEDIUM),
]
