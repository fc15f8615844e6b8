/** Has every kind of stack map frame, and instructions of every length. */
class Frames {
    long branch(int n, double d, Object o) {
        long sum = 0;
        for (int i = 0; i < n; i += 300) {
            switch (i) { case 0: case 1: case 2: sum++; break; default: sum--; }
            switch (i) { case 7: sum++; break; case 7000: sum -= 2; }
        }
        try {
            o = new StringBuilder(d > 0 ? "a" : null);
        } catch (RuntimeException e) {
            return ((Runnable) () -> {}).hashCode();
        }
        int[][] grid = new int[n][2];
        return o == null ? sum : grid.length;
    }
}
