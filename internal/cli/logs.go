package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/dev"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/termtext"
)

type logsOptions struct {
	target                            targetFlags
	sandbox, image, startTime, filter string
	microVM                           string
	tail, json                        bool
	intervalMillis                    uint32
}

func newLogs(a *app) *cobra.Command {
	var options logsOptions
	cmd := &cobra.Command{
		Use:   "logs [--sandbox NAME]",
		Short: "Print the output of a sandbox's builds and MicroVMs",
		Long: `Logs prints what a sandbox's builds and MicroVMs have written, oldest first.

It reads this machine's logs while "sandpit dev" serves the sandbox, or with
--local, which needs no dev. Otherwise it reads CloudWatch Logs, and falls back to this
machine's only if there are no credentials, no answer or no such log group. With
--endpoint it reads a sandpit server's.`,
		Example: `  sandpit logs --tail
  sandpit logs --sandbox agent --startTime 1h30m --json
  sandpit logs --sandbox agent --microvm 3f9a1c2e --filter '?ERROR ?WARN'
  sandpit logs --sandbox agent --aws --filter '{ $.status >= 500 }'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.logs(cmd.Context(), options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "the sandbox's `name`, if the service has several")
	flags.StringVar(&options.image, "image", "", "the `name` or ARN of an image made through the API, instead of a sandbox")
	flags.StringVar(&options.startTime, "startTime", "10m", "the `time` to start from: an age such as 30s, 2h or 7d, or a date and time in UTC")
	flags.BoolVarP(&options.tail, "tail", "t", false, "keep printing new lines until Ctrl-C")
	flags.Uint32VarP(&options.intervalMillis, "interval", "i", 0, "the `milliseconds` between polls for new lines (default 200; 500 on a server, 1000 on AWS)")
	flags.BoolVar(&options.json, "json", false, "print each line as JSON, with its time, MicroVM and stream")
	flags.StringVar(&options.filter, "filter", "", "print only the lines that match this filter `pattern` of CloudWatch Logs")
	flags.StringVar(&options.microVM, "microvm", "", "print only the lines of the MicroVM with this `id`, or start of one")
	options.target.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("sandbox", "image")
	return cmd
}

func (a *app) logs(ctx context.Context, options logsOptions) error {
	since, err := parseStartTime(options.startTime, time.Now())
	if err != nil {
		return err
	}
	if options.microVM != "" {
		if options.microVM, err = a.idForLogs(ctx, options.target, options.microVM); err != nil {
			return err
		}
	}
	var source lineSource
	end := time.Now()
	if options.target.endpoint != "" {
		end = end.Add(sigv4.MaxSkew) // the server's clock may be ahead
		source, err = a.serverLogs(ctx, options, since)
	} else {
		var store *logs.Store
		if store, err = openLocalLogs(ctx); err != nil {
			return err
		}
		defer store.Close()
		source, err = a.chooseLogs(ctx, options, store, since)
	}
	if err != nil {
		return err
	}
	if !options.tail {
		source = source.until(end)
	}
	if source, err = source.filtered(options); err != nil {
		return err
	}

	interval := cmp.Or(time.Duration(options.intervalMillis)*time.Millisecond, source.interval)
	for printed := false; ; {
		lines, err := source.next(ctx)
		switch {
		case options.tail && ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case len(lines) > 0:
			if err := printLines(a.Out, lines, options.json); err != nil {
				return asOutputError(err)
			}
			printed = true
		case options.tail:
			bounded.Sleep(ctx, interval)
		case !printed:
			a.note("No %s logs of %s since %s. --startTime looks further back.", source.place, options.describe(), since.UTC().Format(time.RFC3339))
			return nil
		default:
			return nil
		}
	}
}

// idForLogs takes a name, or the start of an id. Logs outlast their MicroVM and its dev, so an id needs neither.
func (a *app) idForLogs(ctx context.Context, flags targetFlags, given string) (string, error) {
	if !strings.HasPrefix(given, idPrefix) {
		if t, err := a.locateServer(ctx, flags); err == nil {
			if vm, err := t.findNamed(ctx, given); err == nil {
				return vm.ID, nil
			}
		}
	}
	id := idPrefix + strings.TrimPrefix(given, idPrefix)
	if !startOfID().MatchString(id) {
		return "", fmt.Errorf("--microvm %q: give a live MicroVM's name, an id that `sandpit ps` shows, or at least 4 characters after %s", given, idPrefix)
	}
	return id, nil
}

func (o logsOptions) describe() string {
	text := cmp.Or(o.microVM, o.sandbox, o.image, "the sandbox")
	if o.filter != "" {
		text += " that match the filter"
	}
	return text
}

func printLines(out io.Writer, lines []logs.Line, asJSON bool) error {
	buffered := bufio.NewWriter(out)
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	for _, line := range lines {
		if !asJSON {
			fmt.Fprintln(buffered, termtext.Clean(line.Text))
			continue
		}
		encoded.Reset()
		if err := encoder.Encode(wire.Line{Time: line.Time.UTC(), MicroVM: line.MicroVM, Stream: line.Stream, Message: line.Text}); err != nil {
			return err
		}
		_, _ = buffered.Write(termtext.EscapeJSON(encoded.Bytes())) // Flush reports it
	}
	return buffered.Flush()
}

// lastOutput returns the last lines that a terminating MicroVM printed, under dev or serve. It ignores errors.
func (t *target) lastOutput(ctx context.Context, vm *client.MicroVM, launched time.Time) []string {
	const kept = 20
	if vm.Await(ctx, types.MicrovmStateTerminated) != nil {
		return nil
	}
	time.Sleep(logs.StoredWithin)
	var next func(context.Context) ([]logs.Line, error)
	query := logs.Query{MicroVM: vm.ID, Since: launched.Add(-sigv4.MaxSkew)}
	if t.server != nil {
		query.Source = arn.Image(t.region, t.sandbox.ImageName)
		next = t.server.NewLogReader(query).Next
	} else if store, err := openLocalLogs(ctx); err == nil {
		defer store.Close()
		query.Source = dev.SandboxID(t.service, t.sandbox)
		next = logs.NewReader(store, query).Next
	} else {
		return nil
	}
	var last []string
	for {
		lines, _ := next(ctx)
		if len(lines) == 0 {
			return last
		}
		for _, line := range lines {
			last = append(last[max(0, len(last)+1-kept):], line.Text)
		}
	}
}
