package cli

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/cli/forward"
)

type forwardOptions struct {
	target targetFlags
	tcp    bool
}

func newForward(a *app) *cobra.Command {
	var options forwardOptions
	cmd := &cobra.Command{
		Use:   "forward ID [LOCAL:]PORT",
		Short: "Reach a port of a MicroVM from this machine, by HTTP or plain TCP",
		Long: `Forward listens on 127.0.0.1, prints its URL, and passes each connection on to the
MicroVM. It uses the same port number as the app if that is free, and otherwise
any. When a connection fails, it says why.

HTTP and WebSockets go through the MicroVM's endpoint, and pages of other sites
are refused. Anything else, such as psql or ssh, goes as plain TCP, which AWS
cannot carry.`,
		Example: `  sandpit forward 3f9c2a71 8080
  sandpit forward 3f9c2a71 15432:5432`,
		Args: needs("the id of a MicroVM, and a port", cobra.ExactArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.forward(cmd.Context(), options, args[0], args[1])
		},
	}
	cmd.Flags().BoolVar(&options.tcp, "tcp", false, "pass HTTP on as plain TCP too, even from pages of other sites, and print an address instead of a URL")
	options.target.register(cmd)
	return cmd
}

func (a *app) forward(ctx context.Context, options forwardOptions, id, ports string) error {
	local, remote, chosen := strings.Cut(ports, ":")
	if !chosen {
		remote = local
	}
	port, err := parsePort(remote)
	if err != nil {
		return err
	}
	find, scheme := a.findMicroVM, "http://"
	if options.tcp {
		scheme = ""
		find = func(ctx context.Context, flags targetFlags, id string) (*client.MicroVM, error) {
			return a.findOwnMicroVM(ctx, flags, id, "AWS carries only HTTP, so leave out --tcp")
		}
	}
	vm, err := find(ctx, options.target, id)
	if err == nil {
		err = vm.Await(ctx, client.Running, client.Suspended)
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
	defer listener.Close()
	fmt.Fprintf(a.Out, "%s%s\n", scheme, listener.Addr())
	a.note("Forwarding to port %d of %s — Ctrl-C to stop", port, vm.ID)
	return forward.Serve(ctx, listener.(*net.TCPListener), forward.Options{
		MicroVM: vm, Port: port, TCP: options.tcp, Warn: func(err error) { a.note("Warning: %s", explain(err)) },
	})
}
