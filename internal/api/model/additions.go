package model

import (
	"maps"
	"net/http"
	"slices"
)

// addUnpublished adds what AWS has added since the JSON files were published, and what
// its service enforces beyond them.
func addUnpublished(operations map[string]*Operation) {
	microVMs, core := operations["RunMicrovm"].shapes, operations["GetNetworkConnector"].shapes

	microVMs["Architecture"].Enum = append(microVMs["Architecture"].Enum, "X86_64")
	microVMs["Chipset"].Enum = append(microVMs["Chipset"].Enum, "INTEL")
	microVMs["EnvironmentVariableMap"].Max = new(int64(100))
	microVMs["IdlePolicyMaxIdleDurationSecondsInteger"].Max = new(int64(28800))
	for _, name := range []string{"CreateMicrovmImageRequest", "UpdateMicrovmImageRequest", "RunMicrovmRequest"} {
		microVMs[name].Members = append(microVMs[name].Members, member{Name: "kmsKeyIdentifier", Shape: "NonBlankString"})
	}
	for _, name := range []string{"CreateMicrovmImageRequest", "UpdateMicrovmImageRequest"} {
		microVMs[name+"EgressNetworkConnectorsList"].Max = new(int64(10))
		// AWS reports a missing artifact before a missing role.
		all := microVMs[name].Members
		role, artifact := all.index("buildRoleArn"), all.index("codeArtifact")
		all[role], all[artifact] = all[artifact], all[role]
	}

	core["NetworkConnectorSecurityGroupIds"].Max = new(int64(16))
	core["ComputeResourceType"].Enum = append(core["ComputeResourceType"].Enum, "WebFunction")
	core["AssociatedComputeResourceTypesList"].Max = new(int64(2))
	get, list := operations["GetNetworkConnector"], operations["ListNetworkConnectors"]
	operations["ListNetworkConnectorVersions"] = &Operation{
		Name: "ListNetworkConnectorVersions", Method: http.MethodGet, Path: get.Path + "/versions", Status: http.StatusOK,
		input:  &shape{Type: "structure", Members: slices.Concat(get.input.Members, list.input.Members)},
		shapes: core,
	}
}

// WithMax returns the operation with another maximum for one member of its input.
func (o *Operation) WithMax(memberName string, limit int64) *Operation {
	name := o.input.Members[o.input.Members.index(memberName)].Shape
	changed, limited := *o, *o.shapes[name]
	changed.shapes, limited.Max = maps.Clone(o.shapes), &limit
	changed.shapes[name] = &limited
	return &changed
}
