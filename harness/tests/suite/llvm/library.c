/* The other half of start.c. */

long scale = 1000;
__thread long counter = 7;
__attribute__((common)) long shared;
static __thread volatile long one = 1;

long replaced(void) { return 10000; }

long bump(long by) {
    shared += by * one;
    return counter += by;
}
