package dist

import (
	"os"
	"strings"

	"github.com/lockstep/lockstep/internal/choices"
)

func init() {
	choices.Read = func(opts any) (choices.Choices, error) { return readChoices(opts.([]Option)) }
}

func readChoices(opts []Option) (choices.Choices, error) {
	s, err := initSettings(opts)
	if err != nil {
		return choices.Choices{}, err
	}
	var given settings // without the defaults
	if err := given.apply(opts); err != nil {
		return choices.Choices{}, err
	}
	set := func(variable string) bool { return strings.Trim(os.Getenv(variable), " \t\r\n\"'") != "" }
	m := s.meeting
	c := choices.Choices{Backend: s.backend, InitMethod: m.method, MasterAddr: m.masterAddr, MasterPort: m.masterPort, Placed: m.size > 0 || m.comm != nil}
	if given.timeout != 0 || set("LOCKSTEP_TIMEOUT") {
		c.Timeout = s.timeout
	}
	if given.initTimeout != 0 || set("LOCKSTEP_INIT_TIMEOUT") {
		c.InitTimeout = s.initTimeout
	}
	return c, nil
}
