/* The allocator takes a size. The code then writes a header, with a bit for each reference. */
#include "common.h"

typedef struct node GC *node;
struct node { long header, value; node next; };
void GC *heap_allocate(long bytes);

long entry(long n) {
    node list = 0;
    for (long i = 1; i <= n; i++) {
        held rest = (held)list;
        list = heap_allocate(sizeof(struct node));
        list->header = 0b10 << 8 | 42;
        list->value = i;
        list->next = (node)rest;
    }
    long sum = 0;
    for (; list; list = list->next) sum += list->value;
    return sum;
}
