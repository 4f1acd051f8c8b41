package role

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
)

// statementID is Serverless Framework's too, so that a team shares one statement whichever tool it uses.
const statementID = "ServerlessSandboxesLocalDevPolicy"

// object is a JSON object whose members stay byte for byte as they were, unless they are set.
type object map[string]json.RawMessage

// get leaves value alone if there is no such member.
func (o object) get(name string, value any) error {
	if o[name] == nil {
		return nil
	}
	return json.Unmarshal(o[name], value)
}

func (o object) set(name string, value any) {
	o[name], _ = json.Marshal(value) // strings and valid JSON cannot fail
}

func (o object) is(name, want string) bool {
	var text string
	return o.get(name, &text) == nil && text == want
}

// list is a JSON array. IAM also allows a single item in its place.
type list[T any] []T

func (l *list[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]T)(l))
	}
	*l = make(list[T], 1)
	return json.Unmarshal(data, &(*l)[0])
}

// trustPolicy is a role's trust policy, with the statement that developers share parsed.
//
// https://docs.aws.amazon.com/IAM/latest/UserGuide/reference_policies_grammar.html
type trustPolicy struct {
	document   object
	statements list[object]
	// shared is the index of that statement, and principals is its Principal member.
	shared     int
	principals object
	developers list[string]
}

func parseTrustPolicy(text string) (*trustPolicy, error) {
	p := &trustPolicy{principals: object{}}
	if json.Unmarshal([]byte(text), &p.document) != nil || p.document.get("Statement", &p.statements) != nil || len(p.statements) == 0 {
		return nil, errors.New("the trust policy has no statements that can be read")
	}
	p.shared = slices.IndexFunc(p.statements, func(s object) bool { return s.is("Sid", statementID) })
	if p.shared < 0 {
		added := object{}
		added.set("Sid", statementID)
		added.set("Effect", "Allow")
		added.set("Action", "sts:AssumeRole")
		p.shared, p.statements = len(p.statements), append(p.statements, added)
	}
	statement := p.statements[p.shared]
	if !statement.is("Effect", "Allow") || statement.get("Principal", &p.principals) != nil || p.principals.get("AWS", &p.developers) != nil {
		return nil, fmt.Errorf("the statement %s is not one that allows a list of principals", statementID)
	}
	return p, nil
}

// add reports false if the principal was there already.
func (p *trustPolicy) add(principal string) bool {
	if slices.Contains(p.developers, principal) {
		return false
	}
	p.developers = append(p.developers, principal)
	return true
}

// remove reports false if the principal was not there.
func (p *trustPolicy) remove(principal string) bool {
	before := len(p.developers)
	p.developers = slices.DeleteFunc(p.developers, func(developer string) bool { return developer == principal })
	return len(p.developers) < before
}

// text returns the policy's JSON. It omits the shared statement if that has no principals.
func (p *trustPolicy) text() string {
	delete(p.principals, "AWS")
	if len(p.developers) > 0 {
		p.principals.set("AWS", p.developers)
	}
	statements := slices.Clone(p.statements)
	if len(p.principals) == 0 {
		statements = slices.Delete(statements, p.shared, p.shared+1)
	} else {
		statements[p.shared].set("Principal", p.principals)
	}
	p.document.set("Statement", statements)
	text, _ := json.Marshal(p.document) // it was parsed from JSON
	return string(text)
}

func readTrustPolicy(ctx context.Context, client *iam.Client, roleARN string) (*trustPolicy, error) {
	found, err := client.GetRole(ctx, &iam.GetRoleInput{RoleName: aws.String(path.Base(roleARN))})
	if err != nil {
		return nil, err
	}
	if found.Role == nil || aws.ToString(found.Role.Arn) != roleARN {
		return nil, errors.New("the role of that name in your account is another one")
	}
	text, err := url.PathUnescape(aws.ToString(found.Role.AssumeRolePolicyDocument))
	if err != nil {
		return nil, fmt.Errorf("reading the trust policy: %w", err)
	}
	return parseTrustPolicy(text)
}

func writeTrustPolicy(ctx context.Context, client *iam.Client, roleARN string, policy *trustPolicy) error {
	_, err := client.UpdateAssumeRolePolicy(ctx, &iam.UpdateAssumeRolePolicyInput{
		RoleName: aws.String(path.Base(roleARN)), PolicyDocument: aws.String(policy.text()),
	})
	return err
}
