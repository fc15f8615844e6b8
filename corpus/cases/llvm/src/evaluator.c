/* Builds an expression of depth n mod 7 and evaluates it on boxed values. It has a jump table, a
   frame of 40 KiB, twelve arguments, a variable-length array and a call that never returns.
   entry(n) = the value. */
#include "gc.h"

typedef long GC *box;
typedef struct term GC *term;
struct term { term a, b; long op; };

NOINLINE static box boxed(long value) {
    box b = gc_alloc(0, 8);
    *b = value % 100003;
    return b;
}

NOINLINE __attribute__((noreturn)) static void fail(term t) {
    for (;;) {
        gc_poll();
        t->op++;
    }
}

NOINLINE static box mix(box a, box b, box c, box d, box e, box f, box g, box h, box i, box j,
                        double scale, box k) {
    box first = boxed(*a + *k);
    return boxed(*first + *b * 2 + *c * 3 + *d + *e * 5 + *f + *g * 7 + *h + *i * 9 + *j * scale + *k);
}

NOINLINE static box large_frame(box a, box b) {
    volatile long scratch[5000];
    scratch[*a % 5000] = *b;
    box c = boxed(*a + 1);
    return boxed(scratch[*a % 5000] + *b + *c);
}

NOINLINE static box growing_frame(box a, box b) {
    long count = *a % 5 + 1;
    volatile long scratch[count];
    for (long i = 0; i < count; i++) scratch[i] = *boxed(*b + i);
    return boxed(scratch[count - 1] + *a);
}

static term build(long depth, long seed) {
    term a = depth ? build(depth - 1, seed * 3 + 1) : 0;
    term b = depth ? build(depth - 1, seed * 4 + 3 + depth) : 0;
    term t = gc_alloc(2, 8);
    t->a = a;
    t->b = b;
    t->op = depth ? seed % 7 : seed;
    return t;
}

static box evaluate(term t) {
    if (!t->a) return boxed(t->op);
    box a = evaluate(t->a), b = evaluate(t->b);
    switch (t->op) {
    case 0: return boxed(*a + *b);
    case 1: return boxed(*boxed(*a * *b) + *a);
    case 2: return *a < *b ? a : b;
    case 3: return large_frame(a, b);
    case 4: return growing_frame(a, b);
    case 5: return boxed(*mix(a, b, boxed(1), b, a, boxed(2), a, b, boxed(3), a, 2, b) + *a);
    case 6: return mix(b, a, b, a, b, a, b, a, b, a, 3, evaluate(t->a));
    default: fail(t);
    }
}

long entry(long n) { return *evaluate(build(n % 7, n)); }
