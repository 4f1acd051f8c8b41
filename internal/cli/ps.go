package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/internal/aws/arn"
)

type psOptions struct {
	target    targetFlags
	sandbox   string
	all, json bool
}

// psRow has the API's names.
type psRow struct {
	ID           string             `json:"microvmId"`
	State        types.MicrovmState `json:"state"`
	ImageARN     string             `json:"imageArn"`
	ImageVersion string             `json:"imageVersion"`
	StartedAt    time.Time          `json:"startedAt"`
}

func newPS(a *app) *cobra.Command {
	var options psOptions
	cmd := &cobra.Command{
		Use:     "ps",
		Short:   "List MicroVMs, newest first",
		Example: `  sandpit ps --sandbox agent --all --json`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.ps(cmd.Context(), options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.sandbox, "sandbox", "", "list only those of the sandbox of this `name`")
	flags.BoolVarP(&options.all, "all", "a", false, "list terminated ones too")
	flags.BoolVar(&options.json, "json", false, "print a JSON array")
	options.target.register(cmd)
	return cmd
}

func (a *app) ps(ctx context.Context, options psOptions) error {
	about, err := a.findSubject(options.sandbox)
	if err != nil {
		return err
	}
	t, err := a.locate(ctx, options.target, about)
	if err != nil {
		return err
	}
	rows := []psRow{}
	for _, c := range t.clients {
		items, err := c.List(ctx, "")
		if err != nil {
			return err
		}
		for _, item := range items {
			row := psRow{aws.ToString(item.MicrovmId), item.State, aws.ToString(item.ImageArn), aws.ToString(item.ImageVersion), aws.ToTime(item.StartedAt).UTC()}
			if (options.all || row.State != types.MicrovmStateTerminated) && (about.sandbox == nil || arn.ImageName(row.ImageARN) == about.sandbox.ImageName) {
				rows = append(rows, row)
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b psRow) int { return b.StartedAt.Compare(a.StartedAt) })

	if options.json {
		return a.printJSON(rows)
	}
	table := []string{"ID\tSTATE\tIMAGE\tVERSION\tAGE"}
	for _, row := range rows {
		age := time.Since(row.StartedAt).Round(time.Second).String()
		table = append(table, strings.Join([]string{row.ID, string(row.State), arn.ImageName(row.ImageARN), row.ImageVersion, age}, "\t"))
	}
	return a.printTable(table)
}
