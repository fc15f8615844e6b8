/* A reference may point to an object on the stack, or into the middle of one in the heap. */
#include "common.h"

typedef struct link GC *link;
struct link { link next; long value; };
struct node { long spare; struct link link; };
void GC *gc_alloc(long ref_fields, long raw_bytes);

__attribute__((weak)) NOINLINE long build_on(link list, long n) {
    for (long i = 2; i <= n; i++) {
        held rest = (held)list;
        list = &((struct node GC *)gc_alloc(2, 8))->link;
        list->value = i;
        list->next = (link)rest;
    }
    long sum = 0;
    for (; list; list = list->next) sum += list->value;
    return sum;
}

long entry(long n) {
    struct link first = { 0, 1 };
    volatile long address = (long)&first;
    return build_on((link)address, n);
}
