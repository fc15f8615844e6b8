/* Each program builds a list of 1 to n in its own style, and entry(n) returns the sum. */
#define GC __attribute__((address_space(1)))
#define NOINLINE __attribute__((noinline))

/* Holds a reference across an allocation. The faulty twins hide it from the stack map. */
#ifdef FAULTY
typedef volatile long held;
#else
typedef void GC *held;
#endif
