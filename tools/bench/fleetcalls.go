//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

// measureCalls takes the median time of each kind of call, one call at a time.
func (sim *simulation) measureCalls(ctx context.Context, found *figures, rounds int) error {
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: sim.front.roots}}}
	defer web.CloseIdleConnections()
	session, err := sim.signIn(web)
	if err != nil {
		return err
	}
	get := func(token string, paths ...string) func(context.Context) (float64, error) {
		return timed(func(ctx context.Context) (err error) {
			for _, path := range paths {
				request, _ := http.NewRequestWithContext(ctx, http.MethodGet, sim.front.endpoint+path, nil) // the URL is valid
				request.Header.Set("Authorization", "Bearer "+token)
				err = errors.Join(err, discard(web.Do(request)))
			}
			return err
		})
	}
	api := lambdamicrovms.NewFromConfig(sim.front.settings(), func(o *lambdamicrovms.Options) { o.BaseEndpoint = &sim.front.endpoint })
	vm, _, err := sim.image.launch(ctx, "/")
	if err != nil {
		return err
	}
	byLabel := func(ctx context.Context) error {
		matches, err := sim.image.server.Search(ctx, client.Search{Labels: map[string]string{"team": "red", "user": fmt.Sprint(sim.stored/perUser - 1)}})
		if err == nil && len(matches) != perUser {
			err = fmt.Errorf("the labels found %d MicroVMs", len(matches))
		}
		return err
	}
	// What a gateway counts is kept for a second or two, so those calls come further apart.
	const often, seldom = 20 * time.Millisecond, 2100 * time.Millisecond
	for _, call := range []struct {
		step
		rounds int
		apart  time.Duration
	}{
		{step{"a launch, to the first reply", sim.image.timeLaunch("/")}, 3 * rounds, often},
		{step{"GetMicrovm", timed(func(ctx context.Context) error { _, err := vm.State(ctx); return err })}, 3 * rounds, often},
		{step{"a page of ListMicrovms", timed(func(ctx context.Context) error {
			_, err := api.ListMicrovms(ctx, &lambdamicrovms.ListMicrovmsInput{MaxResults: aws.Int32(50)})
			return err
		})}, 3 * rounds, often},
		{step{"a list by label", timed(byLabel)}, 3 * rounds, often},
		{step{"/metrics", get(sim.joining.Token, "/metrics")}, min(rounds, 3), seldom},
		{step{"the dashboard's update", get(session, "/dashboard/api/state", "/dashboard/api/microvms")}, min(rounds, 3), seldom},
	} {
		var samples []float64
		for len(samples) < call.rounds && bounded.Sleep(ctx, call.apart) {
			took, err := call.take(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", call.name, err)
			}
			samples = append(samples, took)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		found.add(call.name+", ms", percentile(samples, 50))
	}
	return terminate(ctx, vm)
}

// signIn returns the credential of a session of the dashboard.
func (sim *simulation) signIn(web *http.Client) (string, error) {
	body, _ := json.Marshal(map[string]string{"accessKeyId": sim.front.key.AccessKeyID, "secretAccessKey": sim.front.key.SecretAccessKey}) // strings cannot fail
	response, err := web.Post(sim.front.endpoint+"/dashboard/api/session", "application/json", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var session struct{ Credential string }
	if err := json.NewDecoder(response.Body).Decode(&session); err != nil || session.Credential == "" {
		return "", fmt.Errorf("signing in to the dashboard: %s", response.Status)
	}
	return session.Credential, nil
}
