package stack

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/sandpit/sandpit/internal/aws/account"
)

// Event is a change in the status of a resource, or of the stack itself.
type Event struct {
	StackID, LogicalID, Type string
	Status                   types.ResourceStatus
	Reason                   string
	Time                     time.Time
}

// Failed reports whether the resource failed by itself, and was not just cancelled by another's failure.
func (e Event) Failed() bool {
	return strings.HasSuffix(string(e.Status), "_FAILED") && !strings.HasSuffix(e.Reason, " cancelled")
}

func (e Event) String() string {
	text := fmt.Sprintf("%s (%s) %s", e.LogicalID, e.Type, e.Status)
	if e.Reason != "" && (!inProgress(e.Status) || strings.Contains(string(e.Status), "ROLLBACK")) {
		text += ": " + e.Reason
	}
	return text
}

// Observer receives the new events, oldest first, after each poll of the stack, even if there are none.
type Observer func(ctx context.Context, events []Event)

// FailedError is a stack operation that started and then failed.
type FailedError struct {
	Stack  string
	Status types.StackStatus
	// Cause is the first resource that failed or, if none did, the stack's own reason.
	Cause Event

	validation string // as from validationErrors
}

func (e *FailedError) Error() string {
	if e.Cause.LogicalID == "" {
		return fmt.Sprintf("the stack %s ended in %s%s", e.Stack, e.Status, e.validation)
	}
	return fmt.Sprintf("the stack %s ended in %s\n%s (%s): %s%s", e.Stack, e.Status, e.Cause.LogicalID, e.Cause.Type, e.Cause.Reason, e.validation)
}

// watch follows one operation.
type watch struct {
	*Client
	stackID  string
	observer Observer // may be nil

	newestEventID string
	// begun is set by the first event. Until then, the stack's status may be that of the operation before.
	begun  bool
	events []Event
}

// newWatch must be called before the operation starts. s is nil for a stack that is about to be created.
func (c *Client) newWatch(ctx context.Context, s *Stack, observer Observer) (*watch, error) {
	w := &watch{Client: c, observer: observer}
	if s == nil {
		return w, nil
	}
	w.stackID = aws.ToString(s.StackId)
	page, err := c.api.DescribeStackEvents(ctx, &cloudformation.DescribeStackEventsInput{StackName: s.StackId})
	if err == nil && len(page.StackEvents) > 0 {
		w.newestEventID = aws.ToString(page.StackEvents[0].EventId)
	}
	return w, err
}

// wait shows the operation's events until it ends. It returns the stack, or nil if that is gone.
func (w *watch) wait(ctx context.Context) (*Stack, error) {
	for poller := newPoller(); ; {
		s, ended, err := w.poll(ctx)
		if err == nil && ended {
			return s, nil
		}
		if err == nil {
			err = poller.Wait(ctx)
		}
		if err != nil {
			w.note("CloudFormation carries on with the stack %s. The next deploy or remove waits for it.", w.name)
			return nil, err
		}
	}
}

func (w *watch) poll(ctx context.Context) (s *Stack, ended bool, err error) {
	if err := w.showEvents(ctx); err != nil {
		return nil, false, err
	}
	if s, err = w.describe(ctx, w.stackID); err != nil || (s != nil && (!w.begun || inProgress(s.StackStatus))) {
		return nil, false, err
	}
	return s, true, w.showEvents(ctx) // those between the two calls
}

func (w *watch) showEvents(ctx context.Context) error {
	fresh, err := w.newEvents(ctx)
	if err != nil {
		return err
	}
	var events []Event
	for _, e := range slices.Backward(fresh) {
		event := Event{w.stackID, aws.ToString(e.LogicalResourceId), aws.ToString(e.ResourceType), e.ResourceStatus, aws.ToString(e.ResourceStatusReason), aws.ToTime(e.Timestamp)}
		if !w.repeats(event) {
			w.note("  %s", event)
		}
		events, w.events = append(events, event), append(w.events, event)
		w.newestEventID, w.begun = aws.ToString(e.EventId), true
	}
	if w.observer != nil {
		w.observer(ctx, events)
	}
	return nil
}

// repeats reports whether the resource was already in the event's status.
func (w *watch) repeats(event Event) bool {
	for _, earlier := range slices.Backward(w.events) {
		if earlier.LogicalID == event.LogicalID {
			return earlier.Status == event.Status
		}
	}
	return false
}

// newEvents returns those not yet seen, newest first.
func (w *watch) newEvents(ctx context.Context) (fresh []types.StackEvent, err error) {
	input := &cloudformation.DescribeStackEventsInput{StackName: &w.stackID}
	for pages := cloudformation.NewDescribeStackEventsPaginator(w.api, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if account.IsNoStack(err) {
			break
		}
		if err != nil {
			return nil, err
		}
		for _, event := range page.StackEvents {
			if aws.ToString(event.EventId) == w.newestEventID {
				return fresh, nil
			}
			fresh = append(fresh, event)
		}
	}
	return fresh, nil
}

// failure explains a failed operation. s is the stack afterwards, or nil if it was deleted.
func (w *watch) failure(s *Stack) *FailedError {
	failed := &FailedError{Stack: w.name, Status: types.StackStatusDeleteComplete}
	if s != nil {
		failed.Status = s.StackStatus
	}
	cause := slices.IndexFunc(w.events, Event.Failed)
	if cause < 0 { // as when an alarm or a missing export rolls it back
		cause = slices.IndexFunc(w.events, func(e Event) bool {
			return e.LogicalID == w.name && e.Reason != "" && e.Reason != "User Initiated"
		})
	}
	if cause >= 0 {
		failed.Cause = w.events[cause]
	}
	return failed
}

// newPoller honours Serverless Framework's variable for the polling interval.
func newPoller() *account.Poller {
	if millis, err := strconv.Atoi(os.Getenv("SLS_AWS_MONITORING_FREQUENCY")); err == nil && millis > 0 {
		return account.NewPoller(time.Duration(millis) * time.Millisecond)
	}
	return account.NewPoller(5 * time.Second)
}
