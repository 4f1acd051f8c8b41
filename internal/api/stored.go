package api

import (
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/monitor/observability"
)

// This file converts between the wire's types and the catalog's, so that either can change without the other.

// StoredConfig returns the catalog's form of an image's settings.
func StoredConfig(c wire.Config) catalog.Config {
	stored := catalog.Config{
		BaseImageARN: c.BaseImageARN, BaseImageVersion: c.BaseImageVersion, BuildRoleARN: c.BuildRoleARN, Description: c.Description,
		CodeArtifact: catalog.CodeArtifact(c.CodeArtifact), Logging: (*catalog.Logging)(c.Logging), EgressConnectors: c.EgressConnectors,
		CPUConfigurations: convertEach(c.CPUConfigurations, func(cpu wire.CPUConfiguration) catalog.CPUConfiguration { return catalog.CPUConfiguration(cpu) }),
		Resources:         convertEach(c.Resources, func(r wire.Resources) catalog.Resources { return catalog.Resources(r) }),
		OSCapabilities:    c.OSCapabilities, Environment: c.Environment, KMSKey: c.KMSKey,
	}
	if h := c.Hooks; h != nil {
		stored.Hooks = &catalog.Hooks{Port: h.Port, Runtime: (*catalog.RuntimeHooks)(h.Runtime), Image: (*catalog.ImageHooks)(h.Image)}
	}
	return stored
}

func wireConfig(c catalog.Config) wire.Config {
	sent := wire.Config{
		BaseImageARN: c.BaseImageARN, BaseImageVersion: c.BaseImageVersion, BuildRoleARN: c.BuildRoleARN, Description: c.Description,
		CodeArtifact: wire.CodeArtifact(c.CodeArtifact), Logging: (*wire.Logging)(c.Logging), EgressConnectors: c.EgressConnectors,
		CPUConfigurations: convertEach(c.CPUConfigurations, func(cpu catalog.CPUConfiguration) wire.CPUConfiguration { return wire.CPUConfiguration(cpu) }),
		Resources:         convertEach(c.Resources, func(r catalog.Resources) wire.Resources { return wire.Resources(r) }),
		OSCapabilities:    c.OSCapabilities, Environment: c.Environment, KMSKey: c.KMSKey,
	}
	if h := c.Hooks; h != nil {
		sent.Hooks = &wire.Hooks{Port: h.Port, Runtime: (*wire.RuntimeHooks)(h.Runtime), Image: (*wire.ImageHooks)(h.Image)}
	}
	return sent
}

func storedAdditions(a wire.Additions) catalog.Additions {
	return catalog.Additions{Egress: a.Egress, Build: a.Build, Setuid: a.Setuid, Observability: observability.Settings{
		RetentionDays: a.Observability.RetentionDays,
		Filters:       convertEach(a.Observability.Filters, func(f wire.Filter) observability.Filter { return observability.Filter(f) }),
	}}
}

// convertEach keeps nil apart from empty, as replies and fingerprints do.
func convertEach[From, To any](all []From, convert func(From) To) []To {
	if all == nil {
		return nil
	}
	converted := make([]To, len(all))
	for i, one := range all {
		converted[i] = convert(one)
	}
	return converted
}
