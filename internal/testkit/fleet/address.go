//go:build linux

package fleet

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

var givenOut sync.Map

// FreeAddress returns a port of the loopback that it has not returned before. It is below those that the system gives to
// clients, one of which could take it while its server is stopped, and below those of PostgreSQL and SeaweedFS.
func FreeAddress() (address string) {
	for range 1000 {
		address = fmt.Sprint("127.0.0.1:", 1100+rand.N(7900))
		if _, taken := givenOut.LoadOrStore(address, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			break
		}
	}
	return address // if it is not free, its server says so
}
