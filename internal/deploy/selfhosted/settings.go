package selfhosted

import (
	"reflect"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/toapi"
)

type deployment = wire.Deployment[wire.ImageSettings]

// describe returns the deployment request for a sandbox.
func (s *Stage) describe(sandbox *config.Sandbox, artifactURI string) deployment {
	settings := toapi.Image(sandbox, s.service.Region)
	settings.BuildRoleARN = "arn:aws:iam::" + arn.LocalAccount + ":role/sandpit-deploy"
	settings.CodeArtifact.URI, settings.Environment = artifactURI, s.plainValues(sandbox, "variable", sandbox.Environment)
	if sandbox.Description != "" {
		settings.Description = &sandbox.Description
	}
	if !sandbox.Observability.Logs.Enabled {
		settings.Logging = &wire.Logging{Disabled: &struct{}{}}
	}
	observed, warnings := toapi.Observability(sandbox)
	for _, warning := range warnings {
		s.note("Warning: %s", warning)
	}
	observability := wire.Observability{RetentionDays: observed.RetentionDays}
	for _, filter := range observed.Filters {
		observability.Filters = append(observability.Filters, wire.Filter(filter))
	}
	return deployment{
		Sandbox:   sandbox.Name,
		Image:     wire.ImageSettings{Config: settings, Name: sandbox.ImageName, Tags: s.plainValues(sandbox, "tag", sandbox.Tags)},
		Additions: wire.Additions{Egress: sandbox.Egress, Observability: observability, Build: sandbox.Build, Setuid: sandbox.Setuid},
	}
}

func (s *Stage) plainValues(sandbox *config.Sandbox, kind string, pairs []config.Pair) map[string]string {
	values := map[string]string{}
	for _, pair := range pairs {
		if pair.Value.IsIntrinsic() {
			s.note("Warning: sandbox %s does not get the %s %s, whose value only CloudFormation knows", sandbox.Name, kind, pair.Key)
		} else {
			values[pair.Key] = pair.Value.Text
		}
	}
	return values
}

// noteWhatIsLeftOut names the parts of the file that only AWS has.
func (s *Stage) noteWhatIsLeftOut() {
	var parts []string
	for _, part := range []struct {
		name, instead string
		has           func(config.Sandbox) bool
	}{
		{"iam", "guests get only the roles that the server's --allow-role lists", func(b config.Sandbox) bool { return !reflect.ValueOf(b.IAM).IsZero() }},
		{"vpc", "egress.allow opens private addresses", func(b config.Sandbox) bool { return b.VPC != nil }},
		{"observability.alarms.notify", "alarms go to the server's log and its --alarm-webhook", func(b config.Sandbox) bool {
			return b.Observability.Alarms != nil && b.Observability.Alarms.Notify != nil
		}},
	} {
		if slices.ContainsFunc(s.service.Sandboxes, part.has) {
			parts = append(parts, part.name+": "+part.instead)
		}
	}
	if len(s.service.Functions) > 0 {
		parts = append(parts, "functions: there is no Lambda")
	}
	if s.service.Resources.Len()+s.service.Extensions.Len() > 0 {
		parts = append(parts, "resources: there is no CloudFormation")
	}
	if len(parts) > 0 {
		s.note("These do not apply on a sandpit server:\n  %s", strings.Join(parts, "\n  "))
	}
}
