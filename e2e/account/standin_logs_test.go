//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"

	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
)

// launch is a MicroVM whose output goes to CloudWatch Logs.
type launch struct {
	MicrovmID, ImageARN, ImageVersion string
	group, stream                     string
	// cursor follows the lines that have been delivered.
	cursor int64
}

// runMicroVM passes the call on, and notes where AWS would send the output. The image has no say in that.
func (s *standIn) runMicroVM(w http.ResponseWriter, r *http.Request) error {
	var input struct {
		ExecutionRoleARN string
		Logging          wire.Logging
	}
	if err := json.Unmarshal(peekBody(r), &input); err != nil {
		return err
	}
	reply := httptest.NewRecorder()
	s.toServer.ServeHTTP(reply, r)
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes()) // the caller may have hung up
	if reply.Code != http.StatusOK || input.ExecutionRoleARN == "" || input.Logging.Disabled != nil {
		return nil
	}

	var vm launch
	if err := json.Unmarshal(reply.Body.Bytes(), &vm); err != nil {
		return err
	}
	vm.group = "/aws/lambda-microvms/" + arn.ImageName(vm.ImageARN)
	vm.stream = fmt.Sprintf("%s[%s]%s", time.Now().UTC().Format("2006/01/02"), vm.ImageVersion, vm.MicrovmID)
	if named := input.Logging.CloudWatch; named != nil && named.LogGroup != nil && !s.ignoreLogGroup.Load() {
		vm.group = *named.LogGroup
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.launches = append(s.launches, &vm)
	return nil
}

// deliverLogsLocked copies the MicroVMs' new lines from the server to moto. As AWS does, it creates a missing group. s.mu must be held.
func (s *standIn) deliverLogsLocked(ctx context.Context) error {
	server := caller.Caller{URL: s.server, Region: region, Credentials: s.settings.Credentials, HTTP: http.DefaultClient}
	api := cloudwatchlogs.NewFromConfig(s.settings)
	for _, vm := range s.launches {
		var page wire.Logs
		route := fmt.Sprintf("/images/%s/logs?microvmId=%s&after=%d", url.PathEscape(vm.ImageARN), vm.MicrovmID, vm.cursor)
		if err := server.Call(ctx, http.MethodGet, route, caller.Payload{}, &page); err != nil {
			return err
		}
		if len(page.Lines) == 0 {
			continue
		}
		vm.cursor = page.Cursor
		input := &cloudwatchlogs.PutLogEventsInput{LogGroupName: &vm.group, LogStreamName: &vm.stream}
		for _, line := range page.Lines {
			input.LogEvents = append(input.LogEvents, types.InputLogEvent{Message: &line.Message, Timestamp: aws.Int64(line.Time.UnixMilli())})
		}
		_, groupErr := api.CreateLogGroup(ctx, &cloudwatchlogs.CreateLogGroupInput{LogGroupName: &vm.group})
		_, streamErr := api.CreateLogStream(ctx, &cloudwatchlogs.CreateLogStreamInput{LogGroupName: &vm.group, LogStreamName: &vm.stream})
		_, err := api.PutLogEvents(ctx, input)
		if err := errors.Join(unlessExists(groupErr), unlessExists(streamErr), err); err != nil {
			return err
		}
	}
	return nil
}

func unlessExists(err error) error {
	if account.HasCode(err, "ResourceAlreadyExistsException") {
		return nil
	}
	return err
}
