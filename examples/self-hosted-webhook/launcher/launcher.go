package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"self-hosted-webhook/internal/assignment"
)

const (
	runStarted      = "session.status_run_started"
	maxEventBytes   = 1 << 20
	lifetimeSeconds = 8 * 60 * 60 // the most that AWS allows
)

type launcher struct {
	microVMs      *lambdamicrovms.Client
	image, role   string
	signingSecret func(context.Context) (string, error)
	// common holds the fields of the assignment that are the same for every worker.
	common assignment.Assignment
}

type reply struct {
	MicroVMID string `json:"microvm_id,omitempty"`
	SessionID string `json:"session_id,omitempty"`
	Message   string `json:"message,omitempty"`
}

// deliver handles one delivery. Anthropic sends the event again after any status but 2xx.
func (l *launcher) deliver(ctx context.Context, header http.Header, body []byte) (int, reply) {
	if len(body) > maxEventBytes {
		return http.StatusRequestEntityTooLarge, reply{Message: "an event may have 1 MiB"}
	}
	secret, err := l.signingSecret(ctx)
	if err != nil {
		slog.Error("reading the signing secret", "error", err)
		return http.StatusInternalServerError, reply{Message: "the signing secret cannot be read; has it been stored?"}
	}
	webhooks := anthropic.NewBetaWebhookService(option.WithWebhookKey(secret))
	event, err := webhooks.Unwrap(body, header)
	switch {
	case err != nil:
		slog.Warn("refused a delivery", "reason", err)
		return http.StatusUnauthorized, reply{Message: "not a correctly signed event of the last five minutes"}
	case event.Data.Type != runStarted || event.Data.ID == "":
		return http.StatusOK, reply{Message: "ignored"}
	case l.common.EnvironmentID == "":
		slog.Error("ANTHROPIC_ENVIRONMENT_ID is not set")
		return http.StatusInternalServerError, reply{Message: "deploy again with ANTHROPIC_ENVIRONMENT_ID set"}
	}

	id, err := l.launch(ctx, event.ID, event.Data.ID)
	if err != nil {
		slog.Error("launching a worker", "session", event.Data.ID, "error", err)
		return http.StatusBadGateway, reply{Message: "the launch failed; the launcher's log says why"}
	}
	slog.Info("the session has a worker", "session", event.Data.ID, "event", event.ID, "microvm", id)
	return http.StatusOK, reply{MicroVMID: id, SessionID: event.Data.ID}
}

func (l *launcher) launch(ctx context.Context, eventID, sessionID string) (microVMID string, err error) {
	job := l.common
	job.SessionID = sessionID
	payload, err := json.Marshal(job)
	if err != nil {
		return "", err
	}
	// There is no idle policy. It counts only inbound traffic, so it would suspend a busy worker.
	launched, err := l.microVMs.RunMicrovm(ctx, &lambdamicrovms.RunMicrovmInput{
		// A repeated delivery has the same token, and so gets the first one's MicroVM, even in a race.
		ClientToken:              new(fmt.Sprintf("%x", sha256.Sum256([]byte(l.image+" "+eventID+" "+sessionID)))),
		ImageIdentifier:          &l.image,
		ExecutionRoleArn:         &l.role,
		RunHookPayload:           new(string(payload)),
		MaximumDurationInSeconds: new(int32(lifetimeSeconds)),
		IngressNetworkConnectors: []string{l.connector("NO_INGRESS")},
		EgressNetworkConnectors:  []string{l.connector("INTERNET_EGRESS")},
	})
	if err != nil {
		return "", err
	}
	return *launched.MicrovmId, nil
}

func (l *launcher) connector(name string) string {
	return "arn:aws:lambda:" + l.microVMs.Options().Region + ":aws:network-connector:aws-network-connector:" + name
}
