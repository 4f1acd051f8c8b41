package control

import (
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Aliases lets callers name images more loosely than AWS does. With it, a
// launch may also name connectors that exist only on AWS.
type Aliases interface {
	// Resolve returns the ARN of the image that an identifier means, or nothing to have it read strictly.
	// With exact, which is for sandpit's own routes, an unknown name must be an error.
	Resolve(identifier string, launching, exact bool) (imageARN string, err error)
}

// ImageARN checks that an identifier could be one of the caller's own images.
func (s *Service) ImageARN(call *Call, identifier string) (string, error) {
	launching := call.Operation == OpLaunch
	if s.Aliases != nil {
		if resolved, err := s.Aliases.Resolve(identifier, launching, call.ByName); resolved != "" || err != nil {
			return resolved, err
		}
	}
	if call.ByName && !strings.HasPrefix(identifier, "arn:") {
		identifier = arn.Image(call.Region, identifier)
	}
	identifier = s.ownSave(call, identifier)
	mayUse := s.MayUse(call.Caller, identifier)
	switch parsed, ok := arn.Parse(identifier); {
	case launching && !strings.HasPrefix(identifier, "arn:"):
		return "", fault.Invalid.Errorf("Malformed ARN - doesn't start with 'arn:'")
	case ok && strings.HasPrefix(parsed.Kind, arn.KindImage+"/"):
		return "", call.NotAuthorized(identifier)
	case !ok || parsed.Kind != arn.KindImage || parsed.Name == "":
		return "", fault.Invalid.Errorf("Invalid ARN format: %s", identifier)
	case parsed.Account == arn.ManagedAccount:
		return "", fault.Denied.Errorf("User: %s is not authorized to perform this operation", call.Caller.ARN())
	case parsed.Account != arn.LocalAccount, !mayUse && !call.Caller.Confined:
		return "", call.NotAuthorized(identifier)
	case !mayUse: // a tenant cannot tell another's save from one that is gone
		return "", fault.NotFound.Errorf("This key has no image or save named %s.", parsed.Name)
	case !call.SeesRegion(parsed.Region) && launching:
		return "", fault.NotFound.Errorf("No active version found for MicroVM image %s", identifier)
	case !call.SeesRegion(parsed.Region):
		return "", fault.NotFound.Errorf("MicroVMImage not found for MicroVMImageID: %s", identifier)
	}
	return identifier, nil
}

func parseConnector(text string) (arn.ARN, error) {
	parsed, ok := arn.Parse(text)
	if !ok || parsed.Kind != arn.KindConnector || parsed.Name == "" {
		return parsed, fault.Invalid.Errorf("Malformed network connector ARN: %s", text)
	}
	return parsed, nil
}

func checkIngressConnectors(connectors []string) error {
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

// CheckEgressConnectors refuses those that the caller cannot launch with.
func (s *Service) CheckEgressConnectors(call *Call, connectors []string) error {
	for _, text := range connectors {
		switch parsed, err := parseConnector(text); {
		case err != nil:
			return err
		case arn.ManagedConnectorName(text) == arn.InternetEgress:
		case parsed.Account == arn.ManagedAccount:
			return fault.Invalid.Errorf("%s is not an egress network connector.", text)
		case parsed.Account != arn.LocalAccount && s.Aliases == nil:
			return call.NotAuthorized(text)
		case parsed.Account == arn.LocalAccount:
			if connector, err := s.Catalog.Connector(call.Region, text); err != nil || connector.State() != catalog.Active {
				return fault.Invalid.Errorf("The network connector %s does not exist or is not ACTIVE.", text)
			}
		}
	}
	return nil
}
