/** Computes for good, and makes garbage for the collector's threads. */
public class Spin {
    static Object[] kept = new Object[1 << 20];

    static int priceOrder(int depth) {
        return depth < 2 ? depth : priceOrder(depth - 1) + priceOrder(depth - 2);
    }

    public static void main(String[] arguments) {
        for (int round = 0; ; round++) {
            for (int at = 0; at < 500; at++) kept[(round * 500 + at) & (kept.length - 1)] = new byte[64];
            kept[0] = priceOrder(20);
        }
    }
}
