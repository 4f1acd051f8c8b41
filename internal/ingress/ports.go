package ingress

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/internal/engine"
)

// keptEnded is how many ended MicroVMs keep their port, to answer 502 as on AWS.
const keptEnded = 256

// Ports gives each MicroVM a port of its own on the loopback, so that its
// endpoint is a plain URL that needs no DNS. It is safe for concurrent use.
type Ports struct {
	proxy Proxy

	mu      sync.Mutex
	servers map[*http.Server]struct{}
	ended   []*http.Server // oldest first
}

// NewPorts returns a Ports that serves the proxy's endpoints.
func NewPorts(proxy Proxy) *Ports {
	return &Ports{proxy: proxy, servers: map[*http.Server]struct{}{}}
}

// Open starts serving a MicroVM's endpoint, and returns its URL. An adopted MicroVM gets the port that it had, if that is free.
func (p *Ports) Open(vm *engine.MicroVM) (string, error) {
	port, adopted := strings.CutPrefix(vm.Endpoint, "http://127.0.0.1:")
	if !adopted {
		port = "0"
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil && adopted {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
	}
	if err != nil {
		return "", fmt.Errorf("opening a port for the endpoint: %w", err)
	}
	server := NewServer(p.proxy.Endpoint(vm.Handle()))
	p.mu.Lock()
	p.servers[server] = struct{}{}
	p.mu.Unlock()

	go func() { _ = server.Serve(listener) }() // ends when the server is closed
	vm.AfterDone(func() { p.markEnded(server) })
	return "http://" + listener.Addr().String(), nil
}

func (p *Ports) markEnded(server *http.Server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = append(p.ended, server)
	if len(p.ended) > keptEnded {
		p.ended[0].Close()
		delete(p.servers, p.ended[0])
		p.ended = p.ended[1:]
	}
}

// Close closes every port and connection.
func (p *Ports) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for server := range p.servers {
		server.Close()
	}
}
