package control

import (
	"slices"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/util/fault"
)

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
