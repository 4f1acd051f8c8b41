package images

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
)

// logTail is how many lines of a build's log are kept.
const logTail = 30

// FailedBuild is a version that could not be built.
type FailedBuild struct {
	Version, Reason string
}

// FindFailedBuild returns the image's newest version if it was created after since and has failed. Otherwise it returns nil.
func (c *Client) FindFailedBuild(ctx context.Context, image string, since time.Time) (*FailedBuild, error) {
	versions, err := c.Versions(ctx, image)
	if err != nil || len(versions) == 0 {
		return nil, err
	}
	newest := versions[0]
	if newest.State != types.MicrovmImageVersionStateFailed || aws.ToTime(newest.CreatedAt).Before(since.Truncate(time.Second)) {
		return nil, nil
	}
	// For most failures, only the builds have the reason.
	failed := &FailedBuild{aws.ToString(newest.ImageVersion), aws.ToString(newest.StateReason)}
	input := &lambdamicrovms.ListMicrovmImageBuildsInput{ImageIdentifier: &image, ImageVersion: newest.ImageVersion}
	for pages := lambdamicrovms.NewListMicrovmImageBuildsPaginator(c.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return failed, err
		}
		for _, build := range page.Items {
			if build.BuildState == types.BuildStateFailed {
				failed.Reason = cmp.Or(aws.ToString(build.StateReason), failed.Reason)
			}
		}
	}
	return failed, nil
}

// streamVersion finds the image version in the name of a MicroVM's log stream.
var streamVersion = regexp.MustCompile(`\[([\d.]+)\]`)

// BuildLog returns the last lines of a log group. It skips the streams of other versions, which share the group.
func (c *Client) BuildLog(ctx context.Context, group, version string, since time.Time) (lines []string, err error) {
	input := &cloudwatchlogs.FilterLogEventsInput{LogGroupName: &group, StartTime: aws.Int64(since.UnixMilli())}
	for pages := cloudwatchlogs.NewFilterLogEventsPaginator(cloudwatchlogs.NewFromConfig(c.settings), input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return lines, err
		}
		for _, event := range page.Events {
			stream := streamVersion.FindStringSubmatch(aws.ToString(event.LogStreamName))
			if stream == nil || version == "" || compareVersions(stream[1], version) == 0 {
				lines = append(lines, strings.Split(strings.TrimRight(aws.ToString(event.Message), "\r\n"), "\n")...)
			}
		}
		lines = lines[max(0, len(lines)-logTail):]
	}
	return lines, nil
}
