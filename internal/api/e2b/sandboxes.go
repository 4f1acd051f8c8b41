package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const (
	// defaultTimeout is also the least that an automatic resume gives.
	defaultTimeout = 5 * time.Minute
	// shortTimeout is E2B's default on the v1 routes.
	shortTimeout = 15 * time.Second
	// killTimeout is how long a kill waits for the sandbox's memory and image to be let go.
	killTimeout = 10 * time.Second
)

// timeoutField is in seconds.
type timeoutField struct {
	Timeout *int32 `json:"timeout"`
}

func (s *Server) timeoutOf(in timeoutField, usual time.Duration) (time.Duration, error) {
	if in.Timeout == nil {
		return usual, nil
	}
	timeout := time.Duration(*in.Timeout) * time.Second
	if timeout <= 0 || timeout > s.Control.MaxLifetime {
		return 0, fault.Invalid.Errorf("The timeout must be from 1 to %.0f seconds, and is %d. Set it again later if you need longer.", s.Control.MaxLifetime.Seconds(), *in.Timeout)
	}
	return timeout, nil
}

type memoryField struct {
	Memory *bool `json:"memory"`
}

func (m memoryField) check() error {
	if isFalse(m.Memory) {
		return errDiskOnly
	}
	return nil
}

func isFalse(flag *bool) bool { return flag != nil && !*flag }

type createRequest struct {
	timeoutField
	internetField
	TemplateID      string            `json:"templateID"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Network json.RawMessage `json:"network"`

	VolumeMounts []json.RawMessage `json:"volumeMounts"`
	MCP          *json.RawMessage  `json:"mcp"`
	IAM          struct {
		Tokens map[string]json.RawMessage `json:"tokens"`
	} `json:"iam"`
}

func (in createRequest) checkSupported() error {
	switch {
	case len(in.VolumeMounts) > 0:
		return unsupported("volumes (volumeMounts)", "Keep files in a paused sandbox or a snapshot.")
	case in.MCP != nil:
		return unsupported("E2B's MCP gateway (mcp)", "Start the MCP server as a command in the sandbox.")
	case len(in.IAM.Tokens) > 0:
		return unsupported("workload identity (iam)", "Set a header with network.rules.")
	case isFalse(in.AutoPauseMemory):
		return unsupported("keeping the disk without the memory (autoPauseMemory: false)", "Leave that option out.")
	}
	return nil
}

func (s *Server) create(usualTimeout time.Duration) func(*call) error {
	return func(c *call) error {
		var in createRequest
		if err := c.decode(&in); err != nil {
			return err
		}
		c.Resource = in.TemplateID
		request, err := s.launchRequest(c, in, usualTimeout)
		if err != nil {
			return err
		}
		vm, err := s.Control.Launch(c.ctx(), c.Call, request)
		if err != nil {
			return err
		}
		opened, err := s.open(c, vm)
		if err != nil {
			return err
		}
		return c.reply(http.StatusCreated, opened)
	}
}

func (s *Server) launchRequest(c *call, in createRequest, usualTimeout time.Duration) (request control.LaunchRequest, err error) {
	timeout, badTimeout := s.timeoutOf(in.timeoutField, usualTimeout)
	env, badEnv := pairs(in.EnvVars)
	egress, ports, badNetwork := in.readNetwork()
	if err := cmp.Or(in.checkSupported(), badTimeout, badEnv, badNetwork); err != nil {
		return request, err
	}
	image, version, err := s.findTemplate(c.Call, in.TemplateID)
	if err != nil {
		return request, err
	}
	c.Region = image.Region
	ports.Public = ports.Public && s.PublicPorts // so that allowing them later does not open what was made private
	encoded, _ := json.Marshal(in)               // it was decoded from JSON
	return control.LaunchRequest{
		Image: image.ARN, Version: version, Metadata: in.Metadata, Private: engine.Private{Env: env, Egress: egress}, Ports: ports,
		Lifetime: timeout, Renewal: max(timeout, defaultTimeout), SuspendAtDeadline: in.AutoPause, AutoResume: in.AutoResume.Enabled,
		// Signed, since the digest is stored in the clear, and would let a short secret be guessed.
		Idempotency: control.ByClientToken(c.r.Header.Get("Idempotency-Key"), s.Proxy.Tokens.Sign("e2b request "+string(encoded))),
	}, nil
}

// pairs returns variables as KEY=value, in order of name.
func pairs(variables map[string]string) (env []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(variables[name], "\x00") {
			return nil, fault.Invalid.Errorf("The variable %.100q is refused: a name may not be empty or hold an equals sign, and nothing may hold a NUL character.", name)
		}
		env = append(env, name+"="+variables[name])
	}
	return env, nil
}

// open waits until a MicroVM runs, since the SDKs do not poll, and returns it with the caller's tokens.
func (s *Server) open(c *call, vm *engine.Handle) (sandbox, error) {
	status, err := vm.Await(c.ctx(), engine.State.IsSettled)
	switch {
	case err != nil:
		return sandbox{}, err
	case status.State == engine.Terminated:
		return sandbox{}, errorf(http.StatusInternalServerError, "The sandbox %s ended before it was ready. Its reason: %s", vm.ID, status.Reason)
	case status.Reason != "" && status.State == engine.Suspended:
		return sandbox{}, errorf(http.StatusInternalServerError, "The sandbox %s stays paused. %s", vm.ID, status.Reason)
	}
	_, _ = vm.Samples(c.ctx(), 0) // which begins the sampling
	opened := s.sandboxOf(c, vm)
	opened.EnvdAccessToken, opened.TrafficAccessToken = s.giveAccessToken(c, vm), s.token(trafficToken, vm, c.Caller.Key)
	return opened, nil
}

// found finds the sandbox in a route's path. To E2B, one that has ended no longer exists.
func (s *Server) found(serve func(*call, *engine.Handle) error) func(*call) error {
	return func(c *call) error {
		id := c.r.PathValue("id")
		missing := fault.NotFound.Errorf("The sandbox %.100q was not found. It may have ended.", id)
		vm, err := s.Control.Find(c.Call, id)
		if fault.Unavailable.Has(err) {
			return err
		}
		if err != nil || !vm.Status().State.IsLive() {
			return missing
		}
		if err = serve(c, vm); err != nil && !vm.Status().State.IsLive() {
			return missing
		}
		return err
	}
}

func (s *Server) connect(c *call, vm *engine.Handle) error {
	var in struct {
		timeoutField
		memoryField
	}
	if err := c.decode(&in); err != nil {
		return err
	}
	timeout, err := s.timeoutOf(in.timeoutField, defaultTimeout)
	if err := cmp.Or(err, in.check()); err != nil {
		return err
	}
	// The deadline moves first, so that it cannot pause the sandbox once its state has been read.
	if time.Until(vm.Deadline()) < timeout {
		if _, err := s.Control.Extend(c.ctx(), c.another(), vm.ID, timeout); err != nil {
			return err
		}
	}
	status := http.StatusOK
	if phaseOf(vm) == paused {
		status = http.StatusCreated
		if err := s.Control.Resume(c.ctx(), c.another(), vm.ID); err != nil {
			return err
		}
	}
	opened, err := s.open(c, vm)
	if err == nil && status == http.StatusCreated && vm.Renewal > 0 { // the resume has given it the time of an automatic one
		_, err = s.Control.Extend(c.ctx(), c.another(), vm.ID, timeout)
	}
	if err != nil {
		return err
	}
	return c.reply(status, opened)
}

func (s *Server) kill(c *call, vm *engine.Handle) error {
	if err := s.Control.Terminate(c.ctx(), c.Call, vm.ID); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx(), killTimeout)
	defer cancel()
	_, _ = vm.Await(ctx, engine.State.IsSettled) // it ends all the same
	return c.reply(http.StatusNoContent, nil)
}

func (s *Server) setTimeout(c *call, vm *engine.Handle) error {
	var in timeoutField
	if err := c.decode(&in); err != nil {
		return err
	}
	if in.Timeout == nil {
		return fault.Invalid.Errorf(`Give the timeout in seconds, as in {"timeout": 300}.`)
	}
	*in.Timeout = cmp.Or(*in.Timeout, 1) // zero means now
	timeout, err := s.timeoutOf(in, 0)
	if err == nil {
		_, err = s.Control.Extend(c.ctx(), c.Call, vm.ID, timeout)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}

func (s *Server) pause(c *call, vm *engine.Handle) error {
	var in memoryField
	if err := c.decode(&in); err != nil {
		return err
	}
	if err := cmp.Or(in.check(), needRunning(vm)); err != nil {
		return err
	}
	if _, err := vm.Await(c.ctx(), engine.State.IsSettled); err != nil { // it may be resuming
		return err
	}
	if err := s.Control.Suspend(c.ctx(), c.Call, vm.ID); err != nil {
		return err
	}
	// It is pending next if it has been paused, and another caller resumes it at once.
	status, err := vm.Await(c.ctx(), func(state engine.State) bool { return state != engine.Suspending })
	if err != nil {
		return err
	}
	if status.State != engine.Suspended && status.State != engine.Pending {
		return errorf(http.StatusInternalServerError, "The sandbox %s could not be paused, and runs on. `sandpit logs` says why.", vm.ID)
	}
	return c.reply(http.StatusNoContent, nil)
}

func needRunning(vm *engine.Handle) error {
	if phaseOf(vm) == paused {
		return fault.Conflict.Errorf("The sandbox %s is already paused. Connect to it to resume it.", vm.ID)
	}
	return nil
}

// forkResult has one of its fields set.
type forkResult struct {
	Sandbox *sandbox  `json:"sandbox,omitempty"`
	Error   *apiError `json:"error,omitempty"`
}

func (s *Server) fork(usualTimeout time.Duration) func(*call, *engine.Handle) error {
	return func(c *call, vm *engine.Handle) error {
		in := struct {
			timeoutField
			Count int `json:"count"`
		}{Count: 1}
		if err := c.decode(&in); err != nil {
			return err
		}
		timeout, err := s.timeoutOf(in.timeoutField, usualTimeout)
		if err := cmp.Or(err, needRunning(vm)); err != nil {
			return err
		}
		idempotency := control.ByClientToken(c.r.Header.Get("Idempotency-Key"), fmt.Sprint(vm.ID, in.Count, timeout))
		children, err := s.Control.Fork(c.ctx(), c.Call, vm.ID, control.ForkRequest{Count: in.Count, Lifetime: timeout, KeepPublic: true, Idempotency: idempotency})
		if err != nil {
			return err
		}
		results := make([]forkResult, len(children))
		for i, child := range children {
			if opened, err := s.open(c, child); err != nil {
				results[i].Error = s.explain(c, err)
			} else {
				results[i].Sandbox = &opened
			}
		}
		return c.reply(http.StatusCreated, results)
	}
}
