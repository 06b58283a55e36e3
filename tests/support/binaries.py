"""Synthetic programs, and real compilers to build them with."""

import subprocess

import polars as pl

from perfdive.loaders.formats import elf
from tests.support import create_source, require_program

TARGETS = {
    "x86-64": ("", ""),
    "aarch64": ("aarch64-linux-gnu-", ""),
    "thumb": ("arm-linux-gnueabihf-", "-mthumb"),
    "arm": ("arm-linux-gnueabihf-", "-marm"),
}

# MOVED inserts a definition before every kind of symbol that code refers to. EDITED changes each
# function that is named edit_*, as its name describes, and no other.
C_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define NOINLINE __attribute__((noinline))
#ifdef EDITED
#define EITHER(old, new) new
#else
#define EITHER(old, new) old
#endif

#ifdef MOVED
__thread long early_local[2] = {1, 2};
long early_data[600] = {1}, early_bss[900];
const char early_text[5000] = "early";
static NOINLINE int early_clone(int x, int step) { static int calls; return x * step + calls++; }
NOINLINE double early(int x) {
    putchar(x); puts(getenv("an early string")); srand(x);
    switch (x) { case 0: return rand(); case 1: return 7.25 * x; case 2: return early_data[x]++;
        case 3: return early_bss[x]++; case 4: return early_local[1]++; case 5: return early_text[x]; }
    return early_clone(x, 9) * 9.125;
}
#endif

int first = 1, second = 2, exported;
static int hidden_count, hidden_total;
__thread int local_one = 1, local_two = 2;
static double grid[40][40];
int row[256];
#ifdef MOVED
int between[3] = {1, 2, 3}, between_zero[3];
#endif
int other_row[256];

NOINLINE int left(int x) { return x * 3 + 1; }
NOINLINE int right(int x) { return x * 5 - 1; }
int left_alias(int x) __attribute__((alias("left")));
int __left(int x) __attribute__((weak, alias("left")));
static NOINLINE int clone_me(int x, int step) { while (x % 97) x += step; return x; }
#define CASES(a, b) switch (x) { case 0: return left(y); case 1: return a; case 2: return y * 77; \
    case 3: return y ^ 0x55; case 4: return b; case 5: return right(y) + 2; case 6: return y / 9; } return 0;

NOINLINE int calls(int x) { return left(x) + right(x) + clone_me(x, 3) + atoi("12"); }
NOINLINE int tail_call(int x) { return printf("tail %d\n", x); }
NOINLINE int globals(int x) { first += x; exported = second; return hidden_total += ++hidden_count; }
NOINLINE int local_static(void) { static int calls; return ++calls; }
NOINLINE int thread_locals(int x) { local_one += x; return local_two; }
NOINLINE double reals(double x) { return x * 1.2345 + 6.789; }
NOINLINE int switches(int x, int y) { CASES(y + 1000, y << 3) }
NOINLINE void *pointers(int x) { return x ? (void *)left : (void *)&second; }
NOINLINE int streams(void) { return fputs("to the stream", stderr); }
NOINLINE int sum_row(void) { int s = 0; for (int i = 0; i < 256; i++) s += left(row[i]); return s; }
NOINLINE int sum_other(void) { int s = 0; for (int i = 0; i < 256; i++) s += other_row[i] * i; return s; }
NOINLINE void relax(void) {
    for (int i = 1; i < 40; i++) for (int j = 0; j < 40; j++) grid[i][j] += grid[i - 1][j];
}
NOINLINE const char *lookup(int x) {
    switch (x) { case 0: return "zero"; case 1: return "one"; case 2: return "two"; case 3: return "three"; }
    return "many";
}

NOINLINE int edit_constant(int x) { return x + EITHER(1000, 1001); }
NOINLINE int edit_large_constant(int x) { return x ^ EITHER(0x12345678, 0x12345679); }
NOINLINE int edit_instruction(int x, int y) { return x EITHER(+, -) y; }
NOINLINE int edit_callee(int x) { return EITHER(left, right)(x) + 1; }
NOINLINE int edit_library_callee(int x) { return EITHER(rand, getchar)() + x; }
NOINLINE int edit_global(void) { return EITHER(first, second); }
NOINLINE int edit_static(void) { return EITHER(hidden_count, hidden_total); }
NOINLINE int edit_element(void) { return row[EITHER(3, 4)]; }
NOINLINE int edit_thread_local(void) { return EITHER(local_one, local_two); }
NOINLINE void *edit_pointer(void) { return EITHER(left, right); }
NOINLINE double edit_double(double x) { return x * EITHER(3.14159, 3.14158); }
NOINLINE float edit_float(float x) { return x * EITHER(2.71828f, 2.71827f); }
NOINLINE int edit_string(void) { return puts(EITHER("the old text", "the new text")); }
NOINLINE const void *edit_wide_string(void) { return EITHER(L"wide one", L"wide two"); }
NOINLINE int edit_switch(int x, int y) {
    switch (x) { case 0: return left(y); case EITHER(1, 4): return y + 1000; case 2: return y * 77;
        case 3: return y ^ 0x55; case EITHER(4, 1): return y << 3; case 5: return right(y) + 2;
        case 6: return y / 9; }
    return 0;
}
NOINLINE int edit_table(int x) {
    static const int table[] = {3, 1, 4, 1, 5, EITHER(9, 8), 2};
    return table[x];
}
NOINLINE const char *edit_names(int x) {
    switch (x) { case 0: return "north"; case 1: return "east"; case 2: return EITHER("south", "SOUTH");
        case 3: return "west"; }
    return "";
}
NOINLINE int edit_initialiser(int x) {
    int a[40] = {65, 0, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2,
        3, 4, 5, 6, 7, 8, 9, 1, EITHER(2, 3), 3};
    a[x]++;
    return a[x / 2];
}

int main(int argc, char **argv) { relax(); return calls(argc) + (int)grid[argc][argc]; }
"""

CXX_PROGRAM = r"""
#include <new>
#include <typeinfo>
#define NOINLINE __attribute__((noinline))
#ifdef MOVED
struct Early { virtual ~Early() {} virtual int value() { return 1; } };
NOINLINE Early *early(int n) { if (n) throw Early(); return new Early; }
#endif
struct Shape { virtual ~Shape() {} virtual double area() const = 0; };
struct Disc : Shape { double r = 2.5; double area() const override { return 3.14159 * r * r; } };
template <int N> NOINLINE int sum(int x) {
    static int first = x;
    if constexpr (N) x += sum<N - 1>(x);
    return x + first;
}
Disc unit;
NOINLINE Shape *make() { return new Disc; }
NOINLINE int parse(Shape &shape) {
    try { Disc copy = dynamic_cast<Disc &>(shape); return sum<20>(copy.area()); }
    catch (const std::bad_cast &) { return -1; }
}
#ifdef EDITED
NOINLINE void edit_exception() { throw std::bad_alloc(); }
#else
NOINLINE void edit_exception() { throw std::bad_cast(); }
#endif
int main() { return make()->area() + parse(unit); }
"""


def require_tool(target, name):
    return require_program(TARGETS[target][0] + name)


def compile_binary(path, text, flags="-O2", target="x86-64", language="c", compiler=None):
    """Compile `text` to `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    compiler = compiler or require_tool(target, "g++" if language == "c++" else "gcc")
    options = f"{TARGETS[target][1]} {flags} -w -x {language} - -o".split()
    subprocess.run([compiler, *options, path], input=text, text=True, check=True)
    return path


def load_binary(path):
    return elf.load(create_source(path.read_bytes(), str(path)))


def read_symbol_rows(path):
    """Return the symbols of the binary at `path` by name, each with its `row` index."""
    (table,) = load_binary(path).symbol_tables
    rows = table.nodes.hstack(table.values).with_row_index("row").filter(pl.col("level") == "symbol")
    return {row["symbol"]: row for row in rows.iter_rows(named=True)}
