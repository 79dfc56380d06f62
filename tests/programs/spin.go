// Hashes for good, two calls deep.
package main

import "crypto/sha256"

//go:noinline
func checksum(block []byte) byte { return sha256.Sum256(block)[0] }

//go:noinline
func handleOrder(block []byte) { block[0] = checksum(block) }

func main() {
	block := make([]byte, 1<<16)
	for {
		handleOrder(block)
	}
}
