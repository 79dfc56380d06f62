// Computes for good. The recursion keeps the function from being inlined into its caller.
function priceOrder(depth) {
  return depth < 2 ? depth : priceOrder(depth - 1) + priceOrder(depth - 2);
}
for (;;) priceOrder(25);
