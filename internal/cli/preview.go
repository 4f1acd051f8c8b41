package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/control"
)

const previewOnAWS = "On AWS, open the app in your own browser with `sandpit forward`"

type previewOptions struct {
	target targetFlags
	lasts  time.Duration
	asJSON bool
}

func newPreview(a *app) *cobra.Command {
	var options previewOptions
	cmd := &cobra.Command{
		Use:   "preview ID PORT",
		Short: "Print a link that opens one port of a MicroVM in a browser, for a while",
		Long: `Whoever has the link can use that port with no key, WebSockets included. It ends
when it expires or is revoked, when the MicroVM ends, and when the key that made
it is revoked. AWS has no such links.`,
		Example: `  sandpit preview 3f9c2a71 3000
  sandpit preview 3f9c2a71 3000 --for 24h --json`,
		Args: needs("the id of a MicroVM, and a port", cobra.ExactArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.createPreview(cmd.Context(), options, args[0], args[1])
		},
	}
	cmd.Flags().DurationVar(&options.lasts, "for", control.DefaultPreviewSeconds*time.Second, "the `time` that the link lasts, at most 168h")
	cmd.Flags().BoolVar(&options.asJSON, "json", false, "print JSON")
	options.target.register(cmd)
	cmd.AddCommand(newPreviewList(a), newPreviewRevoke(a))
	return cmd
}

func (a *app) createPreview(ctx context.Context, options previewOptions, id, portText string) error {
	port, err := parsePort(portText)
	if err != nil {
		return err
	}
	if options.lasts < time.Second || options.lasts > control.MaxPreviewSeconds*time.Second {
		return fmt.Errorf("--for %s: give a time from 1s to 168h", options.lasts)
	}
	vm, err := a.findOwnMicroVM(ctx, options.target, id, previewOnAWS)
	if err != nil {
		return err
	}
	preview, err := vm.CreatePreview(ctx, port, options.lasts)
	if err != nil {
		return err
	}
	if options.asJSON {
		err = a.printJSON(preview)
	} else {
		_, err = fmt.Fprintln(a.Out, preview.URL)
	}
	if err != nil { // the link could not be printed
		return errors.Join(asOutputError(err), vm.RevokePreview(ctx, preview.ID))
	}
	a.note("Anyone with the link can use port %d until %s. To end it sooner: sandpit preview revoke %s %s",
		port, preview.ExpiresAt.Format(time.RFC3339), id, preview.ID)
	return nil
}

func newPreviewList(a *app) *cobra.Command {
	var options previewOptions
	cmd := &cobra.Command{
		Use:     "list ID",
		Short:   "List the preview links of a MicroVM",
		Example: `  sandpit preview list 3f9c2a71 --json`,
		Args:    needs("the id of one MicroVM", cobra.ExactArgs(1)),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.listPreviews(cmd.Context(), options, args[0]) },
	}
	cmd.Flags().BoolVar(&options.asJSON, "json", false, "print JSON")
	options.target.register(cmd)
	return cmd
}

func (a *app) listPreviews(ctx context.Context, options previewOptions, id string) error {
	vm, err := a.findOwnMicroVM(ctx, options.target, id, previewOnAWS)
	if err != nil {
		return err
	}
	previews, err := vm.Previews(ctx)
	switch {
	case err != nil:
		return err
	case options.asJSON:
		return a.printJSON(previews)
	case len(previews) == 0:
		a.note("%s has no preview links. `sandpit preview %[1]s PORT` makes one.", id)
		return nil
	}
	table := []string{"LINK\tPORT\tEXPIRES\tURL"}
	for _, preview := range previews {
		table = append(table, fmt.Sprintf("%s\t%d\t%s\t%s", preview.ID, preview.Port, preview.ExpiresAt.Format(time.RFC3339), preview.URL))
	}
	return a.printTable(table)
}

func newPreviewRevoke(a *app) *cobra.Command {
	var where targetFlags
	cmd := &cobra.Command{
		Use:     "revoke ID LINK",
		Short:   "End a preview link, by its id or its URL, and cut its connections",
		Example: `  sandpit preview revoke 3f9c2a71 5d1c09e47ab2`,
		Args:    needs("the id of a MicroVM, and the id or URL of its link", cobra.ExactArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			vm, err := a.findOwnMicroVM(cmd.Context(), where, args[0], previewOnAWS)
			if err == nil {
				err = vm.RevokePreview(cmd.Context(), previewID(args[1]))
			}
			if err == nil {
				a.note("Revoked %s.", previewID(args[1]))
			}
			return err
		},
	}
	where.register(cmd)
	return cmd
}

// previewID takes an id, or a URL, whose host begins with the id. The rest of that is a secret, and is not sent.
func previewID(text string) string {
	if address, err := url.Parse(text); err == nil && address.Host != "" {
		text = address.Host
	}
	id, _, _ := strings.Cut(text, "-")
	return id
}
