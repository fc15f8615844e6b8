/* Each check makes the compiler call its support library. helpers() counts those that hold. */

#if __SIZEOF_POINTER__ == 8
#define WIDE __int128
#else
#define WIDE long long
#endif
#define HALF (4 * sizeof(WIDE))

/* Hides a constant from the optimiser. */
#define V(type, value) (*(volatile type[]){value})

int helpers(void) {
    const unsigned WIDE big = ((unsigned WIDE)1000 << HALF) + 5;
    _Alignas(8) char a[400], b[400];
    int held = 0;
    held += V(int, -17) / V(int, 5) == -3;
    held += V(int, -17) % V(int, 5) == -2;
    held += V(unsigned, -17) / V(unsigned, 5) == -17u / 5;
    held += V(unsigned, -17) % V(unsigned, 5) == -17u % 5;
    held += V(WIDE, -big) / V(WIDE, 7) == -(WIDE)big / 7;
    held += V(WIDE, -big) % V(WIDE, big / 3) == -(WIDE)big % (WIDE)(big / 3);
    held += V(unsigned WIDE, -big) / V(unsigned WIDE, 7) == -big / 7;
    held += V(unsigned WIDE, -big) % V(unsigned WIDE, big) == -big % big;
    held += (double)V(long long, -(1LL << 40)) == -0x1p40;
    held += (long long)V(double, -0x1p40) == -(1LL << 40);
    __builtin_memset(a, 7, V(int, 400));
    __builtin_memset(a, 0, V(int, 100));
    __builtin_memcpy(b, a, V(int, 400));
    held += b[99] == 0 && b[100] == 7 && b[399] == 7;
    b[300] = 8;
    held += __builtin_memcmp(a, b, V(int, 300)) == 0;
    held += __builtin_memcmp(a, b, V(int, 301)) < 0;
#if __SIZEOF_POINTER__ == 8
    held += __builtin_floor(V(double, -2.5)) == -3 && __builtin_fmod(V(double, 7.5), V(double, 2)) == 1.5;
#else
    held++;
#endif
    return held;
}

int quotient(long n) { return V(WIDE, 7) / n; }

extern char nowhere[];
int copies_undefined(long n) {
    char copy[8];
    __builtin_memcpy(copy, nowhere, n);
    return copy[0];
}
