// Package pattern is what the app writes to its stores, and a test to its model of them.
package pattern

import "math/rand/v2"

// Fill writes what belongs at an offset. The pattern's length is prime, so that neighbouring pages differ. Seed zero gives zeros.
func Fill(pages []byte, offset, seed int) {
	pattern := make([]byte, 4099)
	if seed != 0 {
		_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(pattern)
	}
	for done := 0; done < len(pages); {
		done += copy(pages[done:], pattern[(offset+done)%len(pattern):])
	}
}
