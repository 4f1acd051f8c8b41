package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/arn"
)

type psOptions struct {
	target    targetFlags
	sandbox   string
	labels    []string
	all, json bool
}

func newPS(a *app) *cobra.Command {
	var options psOptions
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "List MicroVMs, newest first",
		Long: `DEADLINE says what happens next to a MicroVM that is left alone, and when. AWS has
no names, labels, owners or parents.`,
		Example: `  sandpit ps --label user=ada
  sandpit ps --sandbox agent --all --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.ps(cmd.Context(), options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "list only those of the sandbox of this `name`")
	flags.StringArrayVar(&options.labels, "label", nil, "list only those with this `KEY=VALUE`; may be repeated")
	flags.BoolVarP(&options.all, "all", "a", false, "list terminated ones too")
	flags.BoolVar(&options.json, "json", false, "print a JSON array")
	options.target.register(cmd)
	return cmd
}

// parseLabels reads the values of --label.
func parseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if key == "" || !found {
			return nil, fmt.Errorf("--label %q: give KEY=VALUE, such as user=ada", pair)
		}
		if earlier, repeated := labels[key]; repeated && earlier != value {
			return nil, fmt.Errorf("--label %s is given two values; give one", key)
		}
		labels[key] = value
	}
	return labels, nil
}

func (a *app) ps(ctx context.Context, options psOptions) error {
	labels, err := parseLabels(options.labels)
	if err != nil {
		return err
	}
	about, err := a.findSubject(options.sandbox)
	if err != nil {
		return err
	}
	t, err := a.locate(ctx, options.target, about)
	if err != nil {
		return err
	}
	rows := []client.Description{}
	for _, c := range t.clients {
		found, err := t.search(ctx, c, client.Search{Labels: labels, All: options.all})
		if err != nil {
			return err
		}
		rows = append(rows, found...)
	}
	rows = slices.DeleteFunc(rows, func(row client.Description) bool {
		return about.sandbox != nil && arn.ImageName(row.ImageARN) != about.sandbox.ImageName
	})
	slices.SortStableFunc(rows, func(a, b client.Description) int { return b.StartedAt.Compare(a.StartedAt) })

	if options.json {
		return a.printJSON(rows)
	}
	table := []string{"ID\tSTATE\tIMAGE\tVERSION\tAGE\tNAME\tOWNER\tPARENT\tDEADLINE"}
	for _, row := range rows {
		age := time.Since(row.StartedAt).Round(time.Second).String()
		parent := fmt.Sprintf("%.8s", strings.TrimPrefix(row.Parent, idPrefix))
		table = append(table, strings.Join([]string{
			row.ID, string(row.State), arn.ImageName(row.ImageARN), row.ImageVersion, age,
			cmp.Or(row.Name, "-"), cmp.Or(row.Owner, "-"), cmp.Or(parent, "-"), describeDeadline(row, time.Now()),
		}, "\t"))
	}
	return a.printTable(table)
}

// search uses AWS's own list where that is all there is: on AWS or a stand-in for it, and on an older server.
func (t *target) search(ctx context.Context, c *client.Client, wanted client.Search) ([]client.Description, error) {
	found, err := c.Search(ctx, wanted)
	if err == nil || t.settings == nil && !errors.Is(err, client.ErrUnsupported) && !errors.Is(err, errors.ErrUnsupported) {
		return found, err
	}
	if len(wanted.Labels) > 0 {
		return nil, errors.New("--label: there are no labels on AWS, or on an older sandpit\nStart `sandpit dev`, or name a server with --endpoint")
	}
	items, err := c.List(ctx, "")
	for _, item := range items {
		if wanted.All || item.State != client.Terminated {
			found = append(found, client.Description{
				ID: aws.ToString(item.MicrovmId), State: item.State, ImageARN: aws.ToString(item.ImageArn),
				ImageVersion: aws.ToString(item.ImageVersion), StartedAt: aws.ToTime(item.StartedAt).UTC(),
			})
		}
	}
	return found, err
}

// describeDeadline says what happens next to a MicroVM that is left alone.
func describeDeadline(vm client.Description, now time.Time) string {
	event, at := "ends", vm.Deadline
	switch {
	case vm.State == client.Terminated, at.IsZero():
		return "-"
	case !vm.ExpiresAt.IsZero() && (vm.SuspendAtDeadline || vm.ExpiresAt.Before(at)):
		at = vm.ExpiresAt
	case vm.SuspendAtDeadline:
		event = "suspends"
	}
	switch left := max(at.Sub(now), 0).Round(time.Second); {
	case left >= 48*time.Hour:
		return fmt.Sprintf("%s in %.0fd", event, left.Hours()/24)
	case left >= time.Hour:
		return event + " in " + strings.TrimSuffix(left.Round(time.Minute).String(), "0s")
	default:
		return event + " in " + left.String()
	}
}
