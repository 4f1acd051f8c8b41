package cli

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/util/hostname"
	"github.com/sandpit/sandpit/internal/util/passthrough"
)

func newForward(a *app) *cobra.Command {
	var flags targetFlags
	cmd := &cobra.Command{
		Use:   "forward ID [LOCAL:]PORT",
		Short: "Reach a port of a MicroVM from a browser, or anything else that speaks HTTP",
		Long: `Forward listens on 127.0.0.1, prints its URL, and passes each request on to the
MicroVM with a token, which it renews. WebSockets work too. It uses the same
port number as the app if that is free, and otherwise any. Pages of other sites
are refused.`,
		Example: `  sandpit forward 3f9c2a71 8080
  sandpit forward 3f9c2a71 3000:8080`,
		Args: needs("the id of a MicroVM, and a port", cobra.ExactArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			local, remote, chosen := strings.Cut(args[1], ":")
			if !chosen {
				remote = local
			}
			port, err := parsePort(remote)
			if err != nil {
				return err
			}
			vm, err := a.findMicroVM(cmd.Context(), flags, args[0])
			if err == nil {
				err = vm.Await(cmd.Context(), types.MicrovmStateRunning, types.MicrovmStateSuspended)
			}
			if err != nil {
				return err
			}
			listener, err := net.Listen("tcp", "127.0.0.1:"+local)
			if err != nil && !chosen {
				listener, err = net.Listen("tcp", "127.0.0.1:0")
			}
			if err != nil {
				return fmt.Errorf("%w\nChoose another local port, or leave it out", err)
			}
			return a.forward(cmd.Context(), listener, vm, port)
		},
	}
	flags.register(cmd)
	return cmd
}

func (a *app) forward(ctx context.Context, listener net.Listener, vm *client.MicroVM, port uint16) error {
	server := &http.Server{Handler: a.forwarder(vm, port), ReadHeaderTimeout: 30 * time.Second}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	fmt.Fprintf(a.Out, "http://%s\n", listener.Addr())
	a.note("Forwarding to port %d of %s — Ctrl-C to stop", port, vm.ID)
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func (a *app) forwarder(vm *client.MicroVM, port uint16) http.Handler {
	endpoint := vm.URL()
	proxy := &httputil.ReverseProxy{
		Transport:     vm.Transport(port),
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		Rewrite: func(pr *httputil.ProxyRequest) {
			passthrough.Restore(pr)
			// The app sees the endpoint as its host, and would take its own page for another site.
			if pr.In.Header.Get("Origin") == "http://"+pr.In.Host {
				pr.Out.Header.Set("Origin", endpoint.String())
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if location, err := url.Parse(response.Header.Get("Location")); err == nil && location.Host == endpoint.Host {
				location.Scheme, location.Host, location.Path = "", "", "/"+strings.TrimLeft(location.Path, "/")
				response.Header.Set("Location", location.String())
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				a.note("Warning: %s", explain(err))
			}
			passthrough.Abandon(w, r)
			http.Error(w, "sandpit forward could not reach the MicroVM; its terminal says why", http.StatusBadGateway)
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isFromThisMachine(r) {
			http.Error(w, "sandpit forward serves only pages of this machine", http.StatusForbidden)
			return
		}
		passthrough.Prepare(w)
		proxy.ServeHTTP(w, r)
	})
}

// isFromThisMachine keeps other web sites from using the token, directly or by DNS rebinding.
func isFromThisMachine(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		if page, err := url.Parse(origin); err != nil || !hostname.IsLoopback(page.Host) {
			return false
		}
	} else if r.Header.Get("Sec-Fetch-Site") == "cross-site" && r.Header.Get("Sec-Fetch-Dest") != "document" { // a link may be followed
		return false
	}
	return hostname.IsLoopback(r.Host)
}
