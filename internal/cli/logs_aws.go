package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
	"github.com/aws/smithy-go"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/deploy/images"
	"github.com/sandpit/sandpit/internal/monitor/logs"
)

const (
	// maxLateness is how long after a newer event an older one may arrive, and still be shown by --tail.
	maxLateness = 2 * time.Minute
	// probeTimeout is how long to wait for CloudWatch before falling back to the local logs.
	probeTimeout = 5 * time.Second
)

// microVMInStream finds the id in a stream's default name, YYYY/MM/DD[version]id.
var microVMInStream = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(idPrefix + `[0-9a-f-]{36}`) })

// groupReader follows a CloudWatch log group. Events can arrive late, so each pass starts somewhat before the newest event
// of the previous pass, and skips those that it has seen.
type groupReader struct {
	api   *cloudwatchlogs.Client
	query cloudwatchlogs.FilterLogEventsInput
	// seen holds the time of each event, by id, that another pass would return.
	seen   map[string]int64
	newest int64
	// passEnded is set once the last page has been returned, until Next reports the end of the pass.
	passEnded bool
}

func newGroupReader(settings aws.Config, group, filter string, since time.Time) *groupReader {
	r := &groupReader{api: cloudwatchlogs.NewFromConfig(settings), seen: map[string]int64{}}
	r.query.LogGroupName, r.query.StartTime = &group, aws.Int64(max(since.UnixMilli(), 0))
	r.query.FilterPattern = account.Optional(filter)
	return r
}

// Next is as [logs.Reader.Next].
func (r *groupReader) Next(ctx context.Context) (lines []logs.Line, err error) {
	for !r.passEnded { // a page may be empty, and not the last
		page, err := r.api.FilterLogEvents(ctx, &r.query)
		if images.IsMissing(err) {
			return nil, r.missing()
		}
		if err != nil {
			return nil, err
		}
		r.query.NextToken, r.passEnded = page.NextToken, aws.ToString(page.NextToken) == ""
		lines = r.unseen(page.Events)
		if len(lines) > 0 {
			return lines, nil
		}
	}
	start := max(*r.query.StartTime, min(r.newest, time.Now().UnixMilli())-maxLateness.Milliseconds())
	maps.DeleteFunc(r.seen, func(_ string, millis int64) bool { return millis < start })
	r.query.StartTime, r.query.NextToken, r.passEnded = &start, nil, false
	return nil, nil
}

func (r *groupReader) unseen(events []types.FilteredLogEvent) (lines []logs.Line) {
	for _, event := range events {
		stream, millis := aws.ToString(event.LogStreamName), aws.ToInt64(event.Timestamp)
		id := stream + aws.ToString(event.EventId)
		if _, seen := r.seen[id]; seen {
			continue
		}
		r.seen[id], r.newest = millis, max(r.newest, millis)
		for text := range strings.SplitSeq(strings.TrimSuffix(aws.ToString(event.Message), "\n"), "\n") {
			lines = append(lines, logs.Line{Time: time.UnixMilli(millis), MicroVM: microVMInStream().FindString(stream), Stream: stream, Text: text})
		}
	}
	return lines
}

// unavailable returns why AWS has no logs: there are no credentials, no answer or no such group. Otherwise it returns nil, even
// if AWS denies access.
func (r *groupReader) unavailable(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, err := r.api.Options().Credentials.Retrieve(ctx); err != nil {
		return errors.New("there are no AWS credentials")
	}
	_, err := r.api.FilterLogEvents(ctx, &cloudwatchlogs.FilterLogEventsInput{
		LogGroupName: r.query.LogGroupName, StartTime: aws.Int64(time.Now().UnixMilli()), Limit: aws.Int32(1),
	})
	if images.IsMissing(err) {
		return r.missing()
	}
	if _, answered := errors.AsType[smithy.APIError](err); err != nil && !answered {
		return errors.New("AWS cannot be reached")
	}
	return nil
}

func (r *groupReader) missing() error {
	return fmt.Errorf("there is no log group %s in %s, as before a first deploy", *r.query.LogGroupName, r.api.Options().Region)
}
