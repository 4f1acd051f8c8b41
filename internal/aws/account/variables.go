package account

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sandpit/sandpit/internal/config"
)

// variableTimeout bounds the lookup of one variable, with its retries.
const variableTimeout = 30 * time.Second

// Variables looks up a configuration's AWS variables, such as ${ssm:...}. It reads no AWS setting until the first lookup.
func Variables(ctx context.Context) config.AWS {
	return variables{ctx: ctx}
}

// NoVariables fails every AWS variable with err. With a nil [config.AWS], they would take their fallbacks.
func NoVariables(err error) config.AWS {
	return variables{ctx: context.Background(), refusal: err}
}

type variables struct {
	ctx     context.Context
	refusal error // if set, every lookup fails with it
}

// ask runs one lookup. The configuration keeps only an error's text, so that is made readable here.
func ask[T any](v variables, session config.Session, lookup func(context.Context, aws.Config) (T, error)) (answer T, err error) {
	if v.refusal != nil {
		return answer, v.refusal
	}
	settings, err := Load(v.ctx, session.Region, session.Profile, session.Dotenv) // which may wait for a person
	if err != nil {
		return answer, errors.New(Explain(err))
	}
	ctx, cancel := context.WithTimeout(v.ctx, variableTimeout)
	defer cancel()
	answer, err = lookup(ctx, settings)
	switch {
	case err == nil:
		return answer, nil
	case errors.Is(err, ErrNoStack), HasCode(err, "ParameterNotFound", "ParameterVersionNotFound", "NoSuchKey", "NoSuchBucket"):
		return answer, fmt.Errorf("%w: %s", config.ErrNotFound, Explain(err))
	default:
		return answer, errors.New(Explain(err))
	}
}

func (v variables) AccountID(session config.Session) (string, error) {
	return ask(v, session, func(ctx context.Context, settings aws.Config) (string, error) {
		caller, err := sts.NewFromConfig(settings).GetCallerIdentity(ctx, nil)
		if err != nil {
			return "", err
		}
		return aws.ToString(caller.Account), nil
	})
}

func (v variables) Parameter(session config.Session, name string, decrypt bool) (config.Parameter, error) {
	return ask(v, session, func(ctx context.Context, settings aws.Config) (config.Parameter, error) {
		found, err := ssm.NewFromConfig(settings).GetParameter(ctx, &ssm.GetParameterInput{Name: &name, WithDecryption: &decrypt})
		if err != nil {
			return config.Parameter{}, err
		}
		return config.Parameter{Type: string(found.Parameter.Type), Value: aws.ToString(found.Parameter.Value)}, nil
	})
}

func (v variables) StackOutputs(session config.Session, stack string) (map[string]string, error) {
	return ask(v, session, func(ctx context.Context, settings aws.Config) (map[string]string, error) {
		return StackOutputs(ctx, settings, stack)
	})
}

func (v variables) Object(session config.Session, bucket, key string) (io.ReadCloser, error) {
	// The body outlives the lookup, so the time limit ends only a call that is still waiting.
	reading, stop := context.WithCancel(v.ctx)
	body, err := ask(v, session, func(ctx context.Context, settings aws.Config) (io.ReadCloser, error) {
		defer context.AfterFunc(ctx, stop)()
		object, err := S3(settings).GetObject(reading, &s3.GetObjectInput{Bucket: &bucket, Key: &key})
		if err != nil {
			return nil, err
		}
		return object.Body, nil
	})
	if err != nil {
		stop()
		return nil, err
	}
	return objectBody{body, stop}, nil
}

type objectBody struct {
	io.ReadCloser
	stop context.CancelFunc
}

func (b objectBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}
