package docker

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	// maxMetadataConns keeps a guest from using up the link's streams.
	maxMetadataConns = 16
	metadataTimeout  = 10 * time.Second
	// metadataRetryDelay is the pause after a wait for a connection was cut, as Pause does.
	metadataRetryDelay = 20 * time.Millisecond
)

// metadataVariable sends the AWS SDKs to the init, since a container has no gateway to answer at the usual address.
var metadataVariable = fmt.Sprint("AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:", guest.MetadataPort)

// serveMetadata answers the connections that the init passes on, until the guest has ended.
func (g *Guest) serveMetadata(handler http.Handler) {
	if handler == nil {
		handler = http.NotFoundHandler()
	}
	server := http.Server{
		Handler:        handler,
		ReadTimeout:    metadataTimeout,
		WriteTimeout:   metadataTimeout,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       log.New(io.Discard, "", 0),
	}
	server.SetKeepAlivesEnabled(false) // idle connections would fill the limit
	defer server.Close()
	_ = server.Serve(netutil.LimitListener(metadataListener{g}, maxMetadataConns)) // always fails
}

type metadataListener struct{ guest *Guest }

func (metadataListener) Addr() net.Addr { return linkAddr }
func (metadataListener) Close() error   { return nil }

func (l metadataListener) Accept() (net.Conn, error) {
	for {
		if !l.guest.paused.Load() {
			if conn, err := l.guest.AcceptMetadata(context.Background()); err == nil {
				return conn, nil
			}
		}
		select {
		case <-time.After(metadataRetryDelay):
		case <-l.guest.done:
			return nil, net.ErrClosed
		}
	}
}
