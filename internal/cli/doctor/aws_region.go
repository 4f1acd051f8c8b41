package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/deploy/images"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// knownRegions had Lambda MicroVMs in August 2026. AWS adds more, so this only helps to read a refusal.
var knownRegions = []string{
	"us-east-1", "us-east-2", "us-west-2", "eu-west-1", "eu-central-1", "eu-north-1", "ap-northeast-1", "ap-south-1", "ap-southeast-1", "ap-southeast-2",
}

// baseVersions is the outcome of listing the base image's versions, which tells of the region too.
type baseVersions struct {
	all []types.ManagedMicrovmImageVersion
	err error
	// offered is false if the region's check has failed.
	offered bool
}

func (i *inspection) tryRegion(ctx context.Context) Finding {
	region := i.settings.Region
	all, err := images.New(i.settings).BaseVersions(ctx)
	i.bases = baseVersions{all, err, true}
	known := slices.Contains(knownRegions, region)
	switch {
	case err == nil && len(all) > 0:
		return passed("%s has Lambda MicroVMs", region)
	case account.IsDenied(err) && known:
		return passed("%s is known to have Lambda MicroVMs", region)
	case account.IsDenied(err) && strings.Contains(err.Error(), "not authorized"): // a region without the service refuses with no message
		return couldNotCheck(err, "")
	}
	i.bases.offered = false
	if err == nil {
		err = errors.New("it lists no base image")
	}
	cause, _, _ := strings.Cut(account.Explain(err), "\n")
	if known || isOutage(err) {
		return problem(fmt.Sprintf("Lambda MicroVMs did not answer in %s: %s", region, cause), "Check the network and any AWS_ENDPOINT_URL, and run this again")
	}
	return problem(fmt.Sprintf("%s does not seem to have Lambda MicroVMs: %s", region, cause),
		"Set --region or provider.region to one that has, such as "+strings.Join(knownRegions, ", "))
}

// isOutage reports a failure that says nothing of what a region offers.
func isOutage(err error) bool {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.HTTPStatusCode() != 0 {
		return reply.HTTPStatusCode() >= http.StatusInternalServerError || reply.HTTPStatusCode() == http.StatusTooManyRequests
	}
	return errors.As(err, new(*smithy.OperationError))
}

func (i *inspection) tryBase(context.Context) Finding {
	switch {
	case !i.bases.offered:
		return Finding{Status: Skipped, Detail: "it needs the region"}
	case i.bases.err != nil && template.NeedsBaseImageVersion(i.stage.Service):
		return problem(account.Explain(i.bases.err), fixAndRetry)
	case i.bases.err != nil:
		return couldNotCheck(i.bases.err, "Run this again")
	}
	newest := aws.ToString(i.bases.all[0].ImageVersion)
	finding := passed("the newest version of %s is %s", arn.BaseImageName, newest)
	for _, sandbox := range i.stage.Service.Sandboxes {
		pinned := sandbox.BaseImageVersion
		if pinned == "" {
			continue
		}
		fix := fmt.Sprintf("Set sandboxes.%s.baseImageVersion to %s, or remove it", sandbox.Name, newest)
		switch n := slices.IndexFunc(i.bases.all, func(v types.ManagedMicrovmImageVersion) bool {
			return images.SameVersion(aws.ToString(v.ImageVersion), pinned)
		}); {
		case n < 0:
			return problem(fmt.Sprintf("%s has no version %s in %s", arn.BaseImageName, pinned, i.settings.Region), fix)
		case i.bases.all[n].Status == types.ManagedMicrovmImageVersionStatusDeprecated:
			finding = Finding{Status: Warning, Detail: fmt.Sprintf("version %s of %s is deprecated", pinned, arn.BaseImageName), Fix: fix}
		}
	}
	return finding
}
