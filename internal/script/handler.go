package script

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"

	"github.com/fleetloop/fleetloop/internal/sandbox"
)

const (
	chunkName = "script"
	tooSlow   = "stopped at the limit of 1s"
	// grace is how long after its deadline a script may take to notice it.
	grace        = 100 * time.Millisecond
	maxCompiled  = 256
	maxErrorText = 500
)

var (
	timedOut = regexp.MustCompile(tooSlow + `$`)
	position = regexp.MustCompile(`^` + chunkName + `:(\d+): ?`)
)

// NewHandler returns the child's side of a [Runner].
func NewHandler() sandbox.Handler {
	// Assigning to a far index fills the array up to it. Beyond this, it goes in the hash part.
	lua.MaxArrayIndex = 1 << 20
	compiled := map[string]*lua.FunctionProto{}
	return func(request []byte, _ sandbox.Ask) ([]byte, error) {
		var call Call
		if err := json.Unmarshal(request, &call); err != nil {
			return nil, err
		}
		if compiled[call.Source] == nil {
			chunk, err := compile(call.Source)
			if err != nil {
				return nil, err
			}
			if len(compiled) >= maxCompiled {
				clear(compiled)
			}
			compiled[call.Source] = chunk
		}
		return runInTime(compiled[call.Source], call)
	}
}

func compile(source string) (*lua.FunctionProto, error) {
	statements, err := parse.Parse(strings.NewReader(source), chunkName)
	var syntax *parse.Error
	if errors.As(err, &syntax) && syntax.Pos.Line == parse.EOF {
		return nil, fmt.Errorf("line %d: %s at the end of the script; is an end missing?", strings.Count(strings.TrimSpace(source), "\n")+1, syntax.Message)
	} else if syntax != nil {
		return nil, fmt.Errorf("line %d: %s near %q", syntax.Pos.Line, syntax.Message, syntax.Token)
	} else if err != nil {
		return nil, err
	}
	return lua.Compile(statements, chunkName)
}

// A run is one script in one state.
type run struct {
	state  *lua.LState
	values *converter
	// lastMatch is where the pattern match under way began. Nothing interrupts one.
	lastMatch atomic.Pointer[string]
}

func runInTime(chunk *lua.FunctionProto, call Call) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	r := newRun(ctx, call)
	var reply []byte
	done := make(chan error, 1)
	go func() {
		defer r.state.Close()
		results, err := r.call(chunk, call)
		if err == nil {
			err = ctx.Err() // a pcall may have caught it
		}
		if err == nil {
			reply, err = json.Marshal(results)
		}
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, errors.New(describe(err))
		}
		return reply, nil
	case <-time.After(timeLimit + grace):
		return nil, sandbox.Spoiled{Message: describe(errors.New(*r.lastMatch.Load() + tooSlow))}
	}
}

func (r *run) call(chunk *lua.FunctionProto, call Call) (results [2]any, err error) {
	var args []lua.LValue
	for _, arg := range call.Args {
		value, err := r.values.fromJSON(arg)
		if err != nil {
			return results, err
		}
		args = append(args, value)
	}
	if call.Function == "" {
		if call.CheckOnly {
			return results, nil
		}
		r.state.SetGlobal("obj", args[0])
	}
	if err := r.state.CallByParam(lua.P{Fn: r.state.NewFunctionFromProto(chunk), NRet: 2, Protect: true}); err != nil {
		return results, err
	}
	if call.Function != "" {
		function := r.state.GetGlobal(call.Function)
		if function.Type() != lua.LTFunction {
			return results, fmt.Errorf("the script defines no global function %s", call.Function)
		} else if call.CheckOnly {
			return results, nil
		}
		if err := r.state.CallByParam(lua.P{Fn: function, NRet: 2, Protect: true}, args...); err != nil {
			return results, err
		}
	}
	for i := range results {
		if results[i], err = r.values.export(r.state.Get(i-2), call.Exact); err != nil {
			return results, fmt.Errorf("its result %w", err)
		}
	}
	return results, nil
}

// describe gives "line N: cause", without the stack trace.
func describe(err error) string {
	text := err.Error()
	var raised *lua.ApiError
	if errors.As(err, &raised) {
		text = raised.Object.String()
	}
	text = strings.Replace(text, context.DeadlineExceeded.Error(), tooSlow, 1)
	return fmt.Sprintf("%.*s", maxErrorText, position.ReplaceAllString(strings.TrimSpace(text), "line $1: "))
}
