//go:build gloo && cgo && linux

#include "shim.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cstring>
#include <future>
#include <system_error>
#include <unordered_map>

#include <gloo/common/error.h>
#include <gloo/config.h>
#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>

namespace {

namespace transport = gloo::transport;
using Buffer = std::unique_ptr<transport::UnboundBuffer>;

// Gloo wants a timeout, but every wait of ours brings its own.
constexpr std::chrono::seconds default_timeout{6};
// No message is sent in this slot.
constexpr uint64_t silent_slot = UINT64_MAX;

// Gloo closes a socket only after a turn of the device's loop, which when idle
// takes 10 ms. While a Hurry is locked, the loop turns 50 times as often.
class Hurry final : public transport::tcp::Handler {
public:
	const int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

	Hurry() {
		if (timer < 0) {
			throw std::system_error(errno, std::generic_category(), "timerfd_create");
		}
	}
	~Hurry() override { close(timer); }
	void lock() { add(1); }
	void unlock() { add(-1); }

	// Runs body on the loop's thread, where no socket's handler can run beside it.
	template <typename Body> void run_in_loop(Body body) {
		std::lock_guard hurrying(*this);
		std::packaged_task<void()> task(body);
		std::future<void> done = task.get_future();
		{
			std::lock_guard guard(mutex);
			tasks.push_back(std::move(task));
		}
		done.get();
	}

	void handleEvents(int) override {
		uint64_t ticks;
		[[maybe_unused]] ssize_t ignored = read(timer, &ticks, sizeof ticks);
		std::lock_guard guard(mutex);
		for (auto &task : tasks) {
			task();
		}
		tasks.clear();
	}

private:
	void add(int change) {
		std::lock_guard guard(mutex);
		holders += change;
		timespec period{0, holders > 0 ? 200'000 : 0};
		itimerspec setting{period, period};
		timerfd_settime(timer, 0, &setting, nullptr);
	}

	std::mutex mutex;
	int holders = 0;
	std::vector<std::packaged_task<void()>> tasks;
};

// A pair on a socket that is already connected. Every pair starts with a listener, so make
// this one on the loop's thread, which then accepts nobody before the listener is closed.
class AdoptedPair final : public transport::tcp::Pair {
public:
	AdoptedPair(transport::tcp::Context *context, transport::tcp::Device *device, int peer, int socket)
	    : Pair(context, device, peer, default_timeout) {
		std::lock_guard guard(m_);
		changeState(CLOSED);
		state_ = INITIALIZING; // in which the destructor leaves fd_ alone
		if ((fd_ = fcntl(socket, F_DUPFD_CLOEXEC, 0)) < 0) {
			throw std::system_error(errno, std::generic_category(), "dup");
		}
		int off = 0; // Go turns it on, and it would end a wait before its deadline
		setsockopt(fd_, SOL_SOCKET, SO_KEEPALIVE, &off, sizeof off);
		try {
			handleConnected();
		} catch (const std::exception &) {
			::close(fd_);
			throw;
		}
	}
};

struct Device {
	Hurry hurry; // outlives the loop that calls it
	std::shared_ptr<transport::Device> tcp;
	// Gloo cannot test a buffer, only wait for it, and a wait that times out closes
	// every socket of the buffer's context. So all buffers belong to this one, which
	// has no socket, and a wait of no time is a test.
	std::shared_ptr<transport::Context> empty;
};

// Runs on a thread of its own, whose settings the device's thread inherits.
std::shared_ptr<transport::Device> create_device(const char *ip) {
	// A write to a dead peer raises SIGPIPE, which Go takes for fatal on a thread of C's.
	sigset_t pipe;
	sigemptyset(&pipe);
	sigaddset(&pipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &pipe, nullptr);
	// The loop spins while a sender holds a socket's lock. If waking let it take the
	// sender's CPU, it would spin for a whole time slice.
	sched_param none{};
	pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
	return transport::tcp::CreateDevice(ip);
}

struct Message {
	Buffer buffer;
	bool send;
	int peer;

	bool is_done() const {
		// -1 ms would mean the default, and 0 could sleep for the timer's slack.
		constexpr std::chrono::milliseconds past{-100};
		try {
			return send ? buffer->waitSend(past) : buffer->waitRecv(past);
		} catch (const gloo::IoException &) {
			return false; // or failed, which the peer's canary tells
		}
	}
};

template <typename Body> char *catching(Body body) {
	try {
		body();
		return nullptr;
	} catch (const std::exception &e) {
		return strdup(e.what());
	}
}

} // namespace

struct lockstep_gloo_device {
	std::shared_ptr<Device> shared;
};

struct lockstep_gloo_mesh {
	std::shared_ptr<Device> device;
	std::shared_ptr<transport::Context> context;
	std::unordered_map<uint64_t, Message> messages;
	uint64_t tickets = 0;
	// When a socket fails, Gloo tells the buffers that wait their turn, but not one that is
	// half moved. A canary is a receive that waits for ever, and so is always told.
	std::vector<Buffer> canaries;

	void watch(int peer) {
		if (!canaries.at(peer)) {
			canaries[peer] = device->empty->createUnboundBuffer(nullptr, 0);
			context->getPair(peer)->recv(canaries[peer].get(), silent_slot, 0, 0);
		}
	}

	void throw_if_lost(int peer) {
		canaries[peer]->abortWaitRecv(); // so that the wait returns at once, unless it throws
		canaries[peer]->waitRecv();
	}

	~lockstep_gloo_mesh() {
		std::lock_guard hurrying(device->hurry);
		context.reset(); // before the buffers: the loop spins on data whose buffer is gone
	}
};

#define TEXT(x) #x
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *lockstep_gloo_version(void) { return VERSION(GLOO_VERSION_MAJOR, GLOO_VERSION_MINOR, GLOO_VERSION_PATCH); }

char *lockstep_gloo_open(const char *ip, lockstep_gloo_device **device) {
	return catching([&] {
		auto d = std::make_shared<Device>();
		d->tcp = std::async(std::launch::async, create_device, ip).get();
		d->empty = d->tcp->createContext(0, 1);
		static_cast<transport::tcp::Device &>(*d->tcp).registerDescriptor(d->hurry.timer, EPOLLIN, &d->hurry);
		*device = new lockstep_gloo_device{d};
	});
}

void lockstep_gloo_release(lockstep_gloo_device *device) { delete device; }

char *lockstep_gloo_make_mesh(lockstep_gloo_device *device, int rank, int size, lockstep_gloo_mesh **mesh) {
	return catching([&] {
		auto m = std::make_unique<lockstep_gloo_mesh>();
		m->device = device->shared;
		m->context = m->device->tcp->createContext(rank, size);
		m->context->setTimeout(default_timeout);
		m->canaries.resize(size);
		*mesh = m.release();
	});
}

char *lockstep_gloo_adopt(lockstep_gloo_mesh *mesh, int peer, int socket) {
	auto context = static_cast<transport::tcp::Context *>(mesh->context.get());
	auto device = static_cast<transport::tcp::Device *>(mesh->device->tcp.get());
	return catching([&] {
		mesh->device->hurry.run_in_loop([&] { mesh->context->getPair(peer) = std::make_unique<AdoptedPair>(context, device, peer, socket); });
	});
}

void lockstep_gloo_close(lockstep_gloo_mesh *mesh) { delete mesh; }

lockstep_gloo_result lockstep_gloo_start(lockstep_gloo_mesh *mesh, bool send, int peer, int channel, void *data, size_t size) {
	lockstep_gloo_result result{++mesh->tickets, false, nullptr};
	result.error = catching([&] {
		mesh->watch(peer);
		Message &m = mesh->messages[result.ticket] = {mesh->device->empty->createUnboundBuffer(data, size), send, peer};
		if (auto &pair = mesh->context->getPair(peer); send) {
			pair->send(m.buffer.get(), channel, 0, size);
		} else {
			pair->recv(m.buffer.get(), channel, 0, size);
		}
	});
	return result;
}

lockstep_gloo_result lockstep_gloo_poll(lockstep_gloo_mesh *mesh, uint64_t ticket) {
	lockstep_gloo_result result{ticket, false, nullptr};
	result.error = catching([&] {
		const Message &m = mesh->messages.at(ticket);
		// A peer may close as soon as it has sent, so a loss counts only if the message
		// is still unfinished afterwards.
		std::exception_ptr loss;
		try {
			mesh->throw_if_lost(m.peer);
		} catch (const std::exception &) {
			loss = std::current_exception();
		}
		if ((result.done = m.is_done())) {
			mesh->messages.erase(ticket);
		} else if (loss) {
			std::rethrow_exception(loss);
		}
	});
	return result;
}
