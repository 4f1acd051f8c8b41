package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/deploy/images"
)

// Terminate ends MicroVMs, on AWS or on a sandpit server, and waits for that. Its error lists those that may remain.
func Terminate(ctx context.Context, api *client.Client, live []types.MicrovmItem, note func(string, ...any)) error {
	live = slices.Clone(live)
	handles := make([]*client.MicroVM, len(live))
	for i, item := range live {
		vm, err := api.Find(ctx, aws.ToString(item.MicrovmId))
		if err == nil && item.State != types.MicrovmStateTerminating {
			note("Terminating %s", vm.ID)
			err = vm.Terminate(ctx)
		}
		switch {
		case err == nil:
			handles[i], live[i].State = vm, types.MicrovmStateTerminating
		case images.IsMissing(err):
			live[i].State = types.MicrovmStateTerminated
		default: // the SDK has retried for long enough, and the next call would fare no better
			return withRemaining(err, live)
		}
	}
	for i, vm := range handles {
		if vm == nil {
			continue
		}
		if err := vm.Await(ctx, types.MicrovmStateTerminated); err != nil && !images.IsMissing(err) {
			return withRemaining(err, live)
		}
		live[i].State = types.MicrovmStateTerminated
	}
	return nil
}

func withRemaining(err error, microVMs []types.MicrovmItem) error {
	return fmt.Errorf("%w\nThese MicroVMs remain, as they were last seen:\n%s\nNothing else was removed. Run `sandpit remove --terminate` again",
		err, listExcept(microVMs, types.MicrovmStateTerminated))
}

// listExcept returns a line for each MicroVM that is not in the state.
func listExcept(microVMs []types.MicrovmItem, state types.MicrovmState) string {
	var lines []string
	for _, item := range microVMs {
		if item.State != state {
			lines = append(lines, fmt.Sprintf("  %s  %s  %s", aws.ToString(item.MicrovmId), item.State, arn.ImageName(aws.ToString(item.ImageArn))))
		}
	}
	return strings.Join(lines, "\n")
}
