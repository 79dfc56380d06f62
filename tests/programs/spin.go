// Hashes for good, two calls deep.
package main

import "hash/adler32"

//go:noinline
func checksum(block []byte) byte { return byte(adler32.Checksum(block)) }

//go:noinline
func handleOrder(block []byte) { block[0] = checksum(block) }

func main() {
	block := make([]byte, 1<<16)
	for {
		handleOrder(block)
	}
}
