/* A chained hash table that doubles as it fills. Cursors point into the bucket array and into
   entries across safepoints. entry(n) = a checksum after 10n updates. */
#include "gc.h"

typedef struct entry GC *link;
struct entry { link next; long key; double weight; };

typedef struct table GC *table;
struct table { link GC *buckets; long size, count; };

NOINLINE static void grow(table t) {
    long size = 2 * t->size;
    link GC *fresh = gc_alloc(size, 0);
    link GC *end = t->buckets + t->size;
    for (link GC *bucket = t->buckets; bucket != end; bucket++) {
        for (link e = *bucket; e; e = e->next) {
            link GC *slot = fresh + e->key % size;
            link copy = gc_alloc(1, 16);
            copy->key = e->key;
            copy->weight = e->weight;
            copy->next = *slot;
            *slot = copy;
        }
    }
    t->buckets = fresh;
    t->size = size;
}

NOINLINE static double GC *weight_of(table t, long key) {
    if (t->count > t->size) grow(t);
    link GC *slot = t->buckets + key % t->size;
    for (; *slot; slot = &(*slot)->next) {
        gc_poll();
        if ((*slot)->key == key) return &(*slot)->weight;
    }
    link e = gc_alloc(1, 16);
    e->key = key;
    *slot = e;
    t->count++;
    return &e->weight;
}

long entry(long n) {
    table t = gc_alloc(1, 16);
    link GC *buckets = gc_alloc(2, 0);
    t->buckets = buckets;
    t->size = 2;
    for (long i = 0; i < 10 * n; i++) {
        double GC *weight = weight_of(t, i * i % 47);
        *weight = *weight * 0.5 + i;
    }
    double sum = 0;
    for (long i = 0; i < t->size; i++) {
        for (link e = t->buckets[i]; e; e = e->next) {
            gc_poll();
            sum += e->weight * (e->key + 1);
        }
    }
    return sum;
}
