package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sandpit/sandpit/internal/aws/arn"
)

// errNeedsAWS marks a variable that has no value only because AWS was not asked.
var errNeedsAWS = errors.New("this run does not read values from AWS")

func (r *resolver) aws(address string) (*node, error) {
	switch {
	case address == "accountId":
		return r.accountID()
	case address != "region" && address != "partition":
		return nil, fmt.Errorf("${aws:%s} is unknown; %s", truncate(address), suggest(address, []string{"accountId", "region", "partition"}))
	case r.region == "":
		return nil, fmt.Errorf("${aws:%s} cannot help to decide the stage or the region; use ${opt:region, 'us-east-1'}", address)
	case address == "partition":
		return literalNode(arn.Partition(r.region)), nil
	}
	return literalNode(r.region), nil
}

// accountID never fails in a local run, which falls back to the local account.
func (r *resolver) accountID() (*node, error) {
	local := literalNode(arn.LocalAccount)
	if r.options.Local && (r.session == nil || r.offline || r.options.AWS == nil) {
		return local, nil
	}
	account, err := ask(r, "the account's id", "", func(aws AWS, session Session) (string, error) {
		return aws.AccountID(session)
	})
	switch {
	case err != nil && r.options.Local:
		r.warn("${aws:accountId} is taken to be %s: %v", arn.LocalAccount, err)
		return local, nil
	case err != nil:
		return nil, err
	}
	return literalNode(account), nil
}

func (r *resolver) ssm(arguments []string, name string) (*node, error) {
	region, raw, decrypt := "", false, true
	for _, argument := range arguments {
		switch {
		case argument == "raw":
			raw = true
		case argument == "noDecrypt":
			decrypt = false
		case regionPattern.MatchString(argument):
			region = argument
		default:
			return nil, fmt.Errorf(`the ssm source takes a region, "raw" and "noDecrypt", but found %q`, truncate(argument))
		}
	}
	if name == "" {
		return nil, errors.New("the ssm source needs a parameter's name, as in ${ssm:/my/name}")
	}
	subject := "the parameter " + name
	if !decrypt {
		subject += " (not decrypted)"
	}
	parameter, err := ask(r, subject, region, func(aws AWS, session Session) (Parameter, error) {
		return aws.Parameter(session, name, decrypt)
	})
	switch {
	case err != nil:
		return nil, err
	case raw:
		return literalNode(parameter.Value), nil
	}
	return parameterNode(parameter), nil
}

// parameterNode gives a parameter the shape that its type implies.
func parameterNode(parameter Parameter) *node {
	switch parameter.Type {
	case "StringList":
		list := &node{kind: listKind}
		for item := range strings.SplitSeq(parameter.Value, ",") {
			list.items = append(list.items, literalNode(item))
		}
		return list
	case "SecureString":
		// A secret need not be JSON, and mistakes in it must not be shown.
		if object := parseJSON(&report{}, "", parameter.Value); object.kind == mappingKind {
			return object.asWritten()
		}
	}
	return literalNode(parameter.Value)
}

func (r *resolver) stackOutput(arguments []string, address string) (*node, error) {
	region := strings.Join(arguments, ",")
	stack, key, _ := strings.Cut(address, ".")
	if stack == "" || key == "" || region != "" && !regionPattern.MatchString(region) {
		return nil, errors.New("the cf source is written ${cf:stack.OutputKey} or ${cf(region):stack.OutputKey}")
	}
	outputs, err := ask(r, "the stack "+stack, region, func(aws AWS, session Session) (map[string]string, error) {
		return aws.StackOutputs(session, stack)
	})
	if err != nil {
		return nil, err
	}
	value, ok := outputs[key]
	if !ok {
		return nil, noValue("add the output %s to the stack %s", truncate(key), truncate(stack))
	}
	return literalNode(value), nil
}

func (r *resolver) object(arguments []string, address string) (*node, error) {
	bucket, key, _ := strings.Cut(address, "/")
	if bucket == "" || key == "" || len(arguments) > 0 {
		return nil, errors.New("the s3 source is written ${s3:bucket/key}")
	}
	return ask(r, "the object s3://"+address, "", func(aws AWS, session Session) (*node, error) {
		body, err := aws.Object(session, bucket, key)
		if err != nil {
			return nil, err
		}
		defer func() { _ = body.Close() }()
		content, err := readWithinLimit(body)
		return literalNode(string(content)), err
	})
}

// ask looks subject up on AWS, and caches the answer. An empty region means the service's.
func ask[T any](r *resolver, subject, region string, question func(AWS, Session) (T, error)) (T, error) {
	var none T
	switch {
	case r.session == nil:
		return none, errors.New("the service's name, stage, region, profile and dotenv files decide how AWS is reached, so none of them can come from AWS")
	case r.offline || r.options.AWS == nil:
		return none, &noValueError{awsErr: errNeedsAWS}
	}
	session := *r.session
	if region != "" {
		session.Region = region
	}
	answer, err := once(r, subject+" in "+session.Region, func() (T, error) { return question(r.options.AWS, session) })
	switch {
	case err == nil:
		return answer, nil
	case errors.Is(err, ErrNotFound):
		return none, noValue("create %s in %s", truncate(subject), session.Region)
	}
	err = fmt.Errorf("reading %s in %s failed: %w", truncate(subject), session.Region, err)
	// Only a local run may use the fallback when a permission or the network is missing. A deployment must fail.
	if r.options.Local {
		return none, &noValueError{awsErr: err}
	}
	return none, err
}
