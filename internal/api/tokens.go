package api

import (
	"math"

	"github.com/sandpit/sandpit/internal/ingress/token"
)

type authTokenInput struct {
	microVMInput
	Minutes      int        `json:"expirationInMinutes"`
	AllowedPorts []portSpec `json:"allowedPorts"`
}

// portSpec is a union. With neither member it is allPorts.
type portSpec struct {
	Port  *uint16 `json:"port"`
	Range *struct {
		Start uint16 `json:"startPort"`
		End   uint16 `json:"endPort"`
	} `json:"range"`
}

type authTokenOutput struct {
	Headers map[string]string `json:"authToken"`
}

func (s *server) createAuthToken(c call, in authTokenInput) (authTokenOutput, error) {
	var ports []token.PortRange
	for _, spec := range in.AllowedPorts {
		switch {
		case spec.Port != nil:
			ports = append(ports, token.PortRange{First: *spec.Port, Last: *spec.Port})
		case spec.Range != nil:
			ports = append(ports, token.PortRange{First: spec.Range.Start, Last: spec.Range.End})
		default:
			ports = append(ports, token.PortRange{First: 1, Last: math.MaxUint16})
		}
	}
	issued, err := s.Control.IssueToken(c.request.Context(), c.Call, in.ID, in.Minutes, ports)
	return authTokenOutput{map[string]string{token.Header: issued}}, err
}

func (s *server) createShellToken(c call, in authTokenInput) (authTokenOutput, error) {
	issued, err := s.Control.IssueShellToken(c.request.Context(), c.Call, in.ID, in.Minutes)
	return authTokenOutput{map[string]string{token.Header: issued}}, err
}
