/* Needs most of what a linker does. It holds no references, so it has no stack maps.
   start(5) = entry(5) + 1111111 */

long entry(long n);
long bump(long by);
extern long scale;
extern __thread long counter;
extern long absent(void) __attribute__((weak));
__attribute__((common)) long shared;

static long ten = 10;
static __thread long *volatile pointer = &ten;
static __thread volatile long zeroed[40] __attribute__((aligned(64)));

/* A shared object's definition would not replace this one. */
#ifdef DYNAMIC
long replaced(void);
#else
__attribute__((weak, noinline)) long replaced(void) { return -1; }
#endif

static long (*volatile const table[])(long) = {bump, entry};

__attribute__((noinline)) static long tail_call(long by) { return bump(by); }

long start(long n) {
    zeroed[39] += 1;
    table[0](40);
    tail_call(53);
    long is_aligned = ((unsigned long)(void *volatile){(void *)zeroed} & 63) == 0;
    return table[1](n) + zeroed[39] + *pointer + counter + scale + replaced() +
           (shared == 93 ? 100000 : 0) + (absent ? absent() : is_aligned * 1000000);
}
