/* Keeps a reference as an integer across the safepoint on line 6, and uses it on line 7. */
#include "gc.h"

long entry(void) {
    long bits = (long)gc_alloc(0, 8);
    gc_poll();
    return *(long *)bits;
}
