package api

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

var errPayloadWithoutHook = fault.Invalid.Errorf("The run hook must be enabled in the MicroVM image to pass the run hook payload")

type runInput struct {
	ImageIdentifier   string           `json:"imageIdentifier"`
	ImageVersion      string           `json:"imageVersion"`
	ExecutionRoleARN  string           `json:"executionRoleArn"`
	IdlePolicy        *idlePolicy      `json:"idlePolicy"`
	MaximumSeconds    int              `json:"maximumDurationInSeconds"`
	RunHookPayload    string           `json:"runHookPayload"`
	Logging           *catalog.Logging `json:"logging"`
	IngressConnectors []string         `json:"ingressNetworkConnectors"`
	EgressConnectors  []string         `json:"egressNetworkConnectors"`
	KMSKey            string           `json:"kmsKeyIdentifier"`
	ClientToken       string           `json:"clientToken"`
}

func (s *server) runMicroVM(c call, in runInput) (microVMOutput, error) {
	c.concerns(in.ImageIdentifier)
	output, err := s.launches.do(c, in.ClientToken, in, func() (output microVMOutput, err error) {
		imageARN, err := s.imageARN(c, in.ImageIdentifier)
		if err := cmp.Or(err, checkIngress(in.IngressConnectors), s.checkEgress(c, in.EgressConnectors)); err != nil {
			return output, err
		}
		err = s.Catalog.Launch(imageARN, in.ImageVersion, func(version *engine.Version) error {
			if in.RunHookPayload != "" && !version.Hooks.Enabled(engine.HookRun) {
				return errPayloadWithoutHook
			}
			vm, err := s.Engine.Run(version, s.launchOf(c, in))
			if err == nil {
				output = launchedOutput(vm)
			}
			return err
		})
		return output, err
	})
	if err == nil {
		c.concerns(output.ID)
	}
	return output, err
}

// launchedOutput is always Pending, however quick the launch: code that assumes otherwise would break on AWS.
func launchedOutput(vm *engine.MicroVM) microVMOutput {
	return outputOf(vm, engine.Status{State: engine.Pending})
}

func (s *server) launchOf(c call, in runInput) engine.Launch {
	seconds := func(n int) time.Duration { return time.Duration(n) * time.Second }
	orDefault := func(connectors []string, name string) []string {
		if len(connectors) == 0 {
			return []string{arn.ManagedConnector(c.region, name)}
		}
		return connectors
	}
	launch := engine.Launch{
		Payload:           in.RunHookPayload,
		Lifetime:          cmp.Or(seconds(in.MaximumSeconds), s.MaxLifetime),
		Region:            strings.Clone(c.region), // or it would keep the whole header
		ExecutionRoleARN:  in.ExecutionRoleARN,
		IngressConnectors: orDefault(in.IngressConnectors, arn.HTTPIngress),
		EgressConnectors:  orDefault(in.EgressConnectors, arn.InternetEgress),
		KMSKey:            in.KMSKey,
		LogsDisabled:      in.Logging.IsDisabled(),
	}
	if in.ClientToken != "" {
		launch.ClientToken, launch.RequestDigest = replayKey(c, in.ClientToken, in)
	}
	if idle := in.IdlePolicy; idle != nil {
		launch.Idle = &engine.IdlePolicy{MaxIdle: seconds(idle.MaxIdleSeconds), MaxSuspended: seconds(idle.SuspendedSeconds), AutoResume: idle.AutoResume}
	}
	return launch
}

func parseConnector(text string) (arn.ARN, error) {
	parsed, ok := arn.Parse(text)
	if !ok || parsed.Kind != arn.KindConnector || parsed.Name == "" {
		return parsed, fault.Invalid.Errorf("Malformed network connector ARN: %s", text)
	}
	return parsed, nil
}

func checkIngress(connectors []string) error {
	for _, text := range connectors {
		if _, err := parseConnector(text); err != nil {
			return err
		}
		if !slices.Contains([]string{arn.HTTPIngress, arn.ShellIngress, arn.AllIngress, arn.NoIngress}, arn.ManagedConnectorName(text)) {
			return fault.Invalid.Errorf("%s is not an ingress network connector.", text)
		}
	}
	return nil
}

func (s *server) checkEgress(c call, connectors []string) error {
	for _, text := range connectors {
		switch parsed, err := parseConnector(text); {
		case err != nil:
			return err
		case arn.ManagedConnectorName(text) == arn.InternetEgress:
		case parsed.Account == arn.ManagedAccount:
			return fault.Invalid.Errorf("%s is not an egress network connector.", text)
		case parsed.Account != arn.LocalAccount && s.Aliases == nil:
			return c.errNotAuthorized(text)
		case parsed.Account == arn.LocalAccount:
			if connector, err := s.Catalog.Connector(c.region, text); err != nil || connector.State() != catalog.Active {
				return fault.Invalid.Errorf("The network connector %s does not exist or is not ACTIVE.", text)
			}
		}
	}
	return nil
}
