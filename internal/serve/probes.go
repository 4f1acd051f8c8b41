package serve

import (
	"net/http"
	"time"
)

// serveProbes answers Kubernetes' probes in plain HTTP, unless the address is empty.
func serveProbes(address string, ready func() error) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := listen("--health-listen", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if ready() != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends when it is closed
	return func() { server.Close() }, nil
}
