package deployed

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sandpit/sandpit/internal/aws/arn"
)

// Resolve evaluates a CloudFormation function as the deployed stack did, as far
// as that can be told from outside. Its error says why it cannot.
func (s *Stack) Resolve(intrinsic json.RawMessage) (string, error) {
	var call struct {
		Ref         string
		ImportValue string    `json:"Fn::ImportValue"`
		GetAtt      attribute `json:"Fn::GetAtt"`
	}
	switch err := json.Unmarshal(intrinsic, &call); {
	case err != nil:
	case call.Ref != "":
		return s.ref(call.Ref)
	case call.ImportValue != "":
		return lookUp(s.exports, call.ImportValue, "no stack in "+s.Region+" exports")
	case call.GetAtt != "":
		return lookUp(s.Outputs, string(call.GetAtt), "Fn::GetAtt is read from an output, and the stack "+s.Name+" has none named")
	}
	return "", errors.New("only Ref, Fn::ImportValue and Fn::GetAtt of plain names are resolved locally")
}

func (s *Stack) ref(name string) (string, error) {
	switch name {
	case "AWS::Region":
		return s.Region, nil
	case "AWS::Partition":
		return arn.Partition(s.Region), nil
	case "AWS::StackName":
		return s.Name, nil
	case "AWS::AccountId":
		caller, err := s.Caller()
		return caller.Account, err
	}
	resource, err := lookUp(s.Resources, name, "the stack "+s.Name+" has no resource")
	return resource.PhysicalID, err
}

func lookUp[T any](read func() (map[string]T, error), name, whenMissing string) (T, error) {
	all, err := read()
	found, ok := all[name]
	if err == nil && !ok {
		err = fmt.Errorf("%s %s", whenMissing, name)
	}
	return found, err
}

// attribute is the argument of Fn::GetAtt, as the key of the output that would hold its value.
type attribute string

func (a *attribute) UnmarshalJSON(data []byte) error {
	parts := make([]string, 1)
	if json.Unmarshal(data, &parts[0]) != nil {
		if err := json.Unmarshal(data, &parts); err != nil {
			return err
		}
	}
	*a = attribute(strings.ReplaceAll(strings.Join(parts, ""), ".", "")) // a key cannot have dots
	return nil
}
