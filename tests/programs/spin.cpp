// Computes for good, in a function whose name is mangled.
namespace shop {
template <typename T> struct Cart {
    __attribute__((noinline)) T total(T depth) { return depth < 2 ? depth : total(depth - 1) + total(depth - 2); }
};
}

int main() {
    for (volatile int sum = 0;;) sum = shop::Cart<int>().total(20 + sum % 2);
}
