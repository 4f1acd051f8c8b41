package deploy

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	awsarn "github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/images"
	"github.com/sandpit/sandpit/internal/deploy/stack"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// buildWatch finds out why an image failed, since CloudFormation says only "NotStabilized". It polls while the build runs,
// because the rollback of a new stack deletes both the image and its log.
type buildWatch struct {
	images *images.Client
	builds map[string]*build // by the image's logical id
}

type build struct {
	sandbox *config.Sandbox
	image   string
	started time.Time // by AWS's clock; zero until then
	ended   bool

	failure images.FailedBuild
	log     []string
	// readErr is why the failure or the log could not be read.
	readErr error
}

func (d *Deployer) newBuildWatch() *buildWatch {
	w := &buildWatch{d.images, map[string]*build{}}
	for i := range d.service.Sandboxes {
		sandbox := &d.service.Sandboxes[i]
		w.builds[template.ImageID(sandbox)] = &build{sandbox: sandbox}
	}
	return w
}

func (w *buildWatch) observe(ctx context.Context, events []stack.Event) {
	for _, event := range events {
		b := w.builds[event.LogicalID]
		if b == nil || b.ended {
			continue
		}
		if b.started.IsZero() {
			home, _ := awsarn.Parse(event.StackID)
			b.started = event.Time
			b.image = arn.ARN{Region: home.Region, Account: home.AccountID, Kind: arn.KindImage, Name: b.sandbox.ImageName}.String()
		}
		b.ended = event.Status != types.ResourceStatusCreateInProgress && event.Status != types.ResourceStatusUpdateInProgress
		if event.Failed() {
			w.findFailure(ctx, b)
			w.readLog(ctx, b)
		}
	}
	for _, b := range w.builds {
		if b.started.IsZero() || b.ended || b.readErr != nil {
			continue
		}
		if found := w.findFailure(ctx, b); found {
			w.readLog(ctx, b)
		}
	}
}

func (w *buildWatch) findFailure(ctx context.Context, b *build) (found bool) {
	failure, err := w.images.FindFailedBuild(ctx, b.image, b.started)
	b.keepReadErr(err)
	if failure != nil && b.failure.Reason == "" {
		b.failure = *failure
	}
	return failure != nil
}

func (w *buildWatch) readLog(ctx context.Context, b *build) {
	if logs := b.sandbox.Observability.Logs; logs.Enabled {
		lines, err := w.images.BuildLog(ctx, logs.LogGroup, b.failure.Version, b.started)
		b.keepReadErr(err)
		if len(lines) > 0 {
			b.log = lines
		}
	}
}

func (b *build) keepReadErr(err error) {
	if err != nil && !images.IsMissing(err) {
		b.readErr = err
	}
}

var mentionsQuota = regexp.MustCompile(`(?i)quota|limit ?exceeded|maximum number of`)

// explain returns the lines to add to a failure's message, each after a newline.
func (w *buildWatch) explain(failed *stack.FailedError) string {
	b := w.builds[failed.Cause.LogicalID]
	if b == nil {
		return ""
	}
	if b.failure.Version == "" && mentionsQuota.MatchString(failed.Cause.Reason) {
		return "\nAn image can have only so many versions (50 by default). `sandpit prune -n 5` deletes old ones, and custom.prune does so after each deploy"
	}
	var text strings.Builder
	if b.failure.Reason != "" {
		fmt.Fprintf(&text, "\nSandbox %s failed to build: %s", b.sandbox.Name, b.failure.Reason)
	}
	switch logs := b.sandbox.Observability.Logs; {
	case len(b.log) > 0:
		fmt.Fprintf(&text, "\nThe end of its log in %s:\n  %s", logs.LogGroup, strings.Join(b.log, "\n  "))
	case !logs.Enabled:
		text.WriteString("\nIt has no build log, since its observability.logs.enabled is false")
	}
	if b.readErr != nil {
		fmt.Fprintf(&text, "\nNot all of the build could be read: %s", account.Explain(b.readErr))
	}
	return text.String()
}
