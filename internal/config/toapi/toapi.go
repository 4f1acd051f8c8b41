// Package toapi converts a sandbox of serverless.yml to the API's settings, for both dev and serve.
package toapi

import (
	"fmt"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/monitor/observability"
)

// Image returns the image settings that dev and serve share. The caller adds the artifact, role and environment.
func Image(sandbox *config.Sandbox, region string) wire.Config {
	image := wire.Config{
		BaseImageARN:     arn.BaseImage(region),
		BaseImageVersion: arn.BaseVersions[0] + ".0",
		EgressConnectors: []string{arn.ManagedConnector(region, arn.InternetEgress)},
		Resources:        []wire.Resources{{MemoryMiB: sandbox.MinimumMemory}},
		Hooks:            hooks(sandbox.Hooks),
	}
	if sandbox.AllCapabilities {
		image.OSCapabilities = []string{"ALL"}
	}
	return image
}

// hooks returns nil if no hook is enabled.
func hooks(given config.Hooks) *wire.Hooks {
	var image wire.ImageHooks
	image.Ready, image.ReadySeconds = hook(given.Ready)
	image.Validate, image.ValidateSeconds = hook(given.Validate)
	var runtime wire.RuntimeHooks
	runtime.Run, runtime.RunSeconds = hook(given.Run)
	runtime.Resume, runtime.ResumeSeconds = hook(given.Resume)
	runtime.Suspend, runtime.SuspendSeconds = hook(given.Suspend)
	runtime.Terminate, runtime.TerminateSeconds = hook(given.Terminate)
	if image == (wire.ImageHooks{}) && runtime == (wire.RuntimeHooks{}) {
		return nil
	}
	return &wire.Hooks{Port: new(uint16(given.Port)), Runtime: &runtime, Image: &image}
}

func hook(given config.Hook) (state *string, seconds *int) {
	switch {
	case !given.Enabled:
		return nil, nil
	case given.TimeoutSeconds > 0:
		seconds = &given.TimeoutSeconds
	}
	return new("ENABLED"), seconds
}

// Observability returns a sandbox's log settings, and a warning for each filter that it has to leave out.
func Observability(sandbox *config.Sandbox) (settings observability.Settings, warnings []string) {
	o := sandbox.Observability
	settings.RetentionDays = o.Logs.RetentionDays
	for i, given := range o.Metrics.Filters {
		if given.Pattern.IsIntrinsic() {
			warnings = append(warnings, fmt.Sprintf("sandbox %s does not get the filter %s, whose pattern only CloudFormation knows", sandbox.Name, given.Key))
			continue
		}
		next := observability.Filter{Name: given.Key, Pattern: given.Pattern.Text}
		if o.Alarms != nil {
			next.Alarm = new(o.Alarms.Thresholds[i].Rule())
		}
		settings.Filters = append(settings.Filters, next)
		if err := settings.Check(); err != nil { // configValidationMode has let it through
			settings.Filters = settings.Filters[:len(settings.Filters)-1]
			warnings = append(warnings, fmt.Sprintf("sandbox %s does not get a filter: %v", sandbox.Name, err))
		}
	}
	return settings, warnings
}
