/* The command line of `galop generate`. */
#include "command.h"

#include "cli.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

static const char help[] =
    "Usage: galop generate MODEL [OPTIONS]\n"
    "       galop generate --ids FOLDER [OPTIONS] < prompt-ids\n"
    "Generates text with a Llama, Mistral, Qwen2 or Qwen3 model, split over workers. MODEL is a\n"
    "Hugging Face id or a folder. Text needs: pip install 'galop[generate]'\n"
    "\n"
    "  --prompt TEXT       the text to continue (default: standard input)\n"
    "  --chat              apply the chat template; on a terminal with no prompt, converse\n"
    "  --tokens N          the most to generate (default 64, or 1024 with --chat)\n"
    "  --temperature T     draw tokens at random; 0, the default, takes the likeliest\n"
    "  --top-p P           draw from the likeliest tokens that add up to P (default 1)\n"
    "  --seed N            one seed gives one text (default: a new one each time)\n"
    "  --ignore-eos        go on after the end-of-text token\n"
    "  --workers N         (default: 1 on GPUs; on CPUs, one for each core, up to 8)\n" SESSION_HELP
    "  --library FILE.so   run a model that TVM or MLC-LLM compiled, on the workers that it is "
    "for\n"
    "  --logits FILE.npy   write the logits behind each new token\n"
    "  --stats FILE.json   write the speed and the memory held\n"
    "  --trace FILE.json   write a timeline that Perfetto opens\n"
    "\n"
    "  --ids               with no Python: read the prompt's token ids, and print each new one\n"
    "  --input FILE        read the ids from a file, as is safest under MPI\n"
    "  --turns             each line of ids is a prompt; each answer ends with its stats\n";

enum {
  OPTION_PROMPT = FIRST_OWN_OPTION,
  OPTION_CHAT,
  OPTION_TOKENS,
  OPTION_TEMPERATURE,
  OPTION_TOP_P,
  OPTION_SEED,
  OPTION_IGNORE_EOS,
  OPTION_LIBRARY,
  OPTION_LOGITS,
  OPTION_STATS,
  OPTION_TRACE,
  OPTION_IDS,
  OPTION_INPUT,
  OPTION_TURNS,
};

static const struct option options[] = {
    HELP_OPTION,
    SESSION_OPTIONS,
    {"prompt", required_argument, NULL, OPTION_PROMPT},
    {"chat", no_argument, NULL, OPTION_CHAT},
    {"tokens", required_argument, NULL, OPTION_TOKENS},
    {"temperature", required_argument, NULL, OPTION_TEMPERATURE},
    {"top-p", required_argument, NULL, OPTION_TOP_P},
    {"seed", required_argument, NULL, OPTION_SEED},
    {"ignore-eos", no_argument, NULL, OPTION_IGNORE_EOS},
    {"library", required_argument, NULL, OPTION_LIBRARY},
    {"logits", required_argument, NULL, OPTION_LOGITS},
    {"stats", required_argument, NULL, OPTION_STATS},
    {"trace", required_argument, NULL, OPTION_TRACE},
    {"ids", no_argument, NULL, OPTION_IDS},
    {"input", required_argument, NULL, OPTION_INPUT},
    {"turns", no_argument, NULL, OPTION_TURNS},
    {0}};

enum { DEFAULT_TOKENS = 64, DEFAULT_CHAT_TOKENS = 1024 };

static bool parse_real(const char *text, double *out) {
  char *end;
  *out = strtod(text, &end);
  return end != text && !*end && isfinite(*out);
}

static const char *take(void *context, int option, char *value) {
  request_t *r = context;
  sampling_t *s = &r->sampling;
  int64_t number;
  switch (option) {
  case OPTION_TOKENS:
    if (!parse_integer(value, 1, INT_MAX / 2, &number))
      return "a positive number";
    r->new_tokens = (int)number;
    break;
  case OPTION_SEED:
    if (!parse_integer(value, 0, INT64_MAX, &number))
      return "a whole number, 0 or more";
    s->seed = (uint64_t)number;
    break;
  case OPTION_TEMPERATURE:
    return parse_real(value, &s->temperature) && s->temperature >= 0 ? NULL : "a number, 0 or more";
  case OPTION_TOP_P:
    return parse_real(value, &s->top_p) && s->top_p > 0 && s->top_p <= 1
               ? NULL
               : "a number above 0, and at most 1";
  case OPTION_IGNORE_EOS: r->ignore_end = true; break;
  case OPTION_LIBRARY: r->library_path = value; break;
  case OPTION_LOGITS: r->logits_path = value; break;
  case OPTION_STATS: r->stats_path = value; break;
  case OPTION_TRACE: r->trace_path = value; break;
  case OPTION_INPUT: r->input_path = value; break;
  case OPTION_TURNS: r->in_turns = true; break;
  case OPTION_IDS: r->takes_ids = true; break;
  case OPTION_CHAT: r->chat = true; break;
  default: r->prompt = value;
  }
  return NULL;
}

static int default_workers(const galop_session_options_t *session) {
  galop_device_info_t cpu = {.struct_size = sizeof cpu, .processors = 1};
  int groups = MAX(session->groups, 1);
  if (session->device_type != kDLCUDA)
    galop_device_describe((DLDevice){kDLCPU, 0}, &cpu);
  return MAX(MIN(cpu.processors, 8) / groups, 1) * groups;
}

int command_generate(int argc, char **argv) {
  request_t r = {.sampling = {.top_p = 1, .seed = (uint32_t)(time(NULL) << 22 ^ getpid())}};
  arguments_t arguments = {0};
  int status =
      parse_arguments(argc, argv, &(grammar_t){help, options, take, .context = &r}, &arguments);
  if (status != KEEP_GOING)
    return status;
  if (arguments.operand_count != 1)
    return usage_error(argv[0], "give one model: a Hugging Face id or a folder");
  if (r.takes_ids && (r.prompt || r.chat))
    return usage_error(argv[0], "--ids reads token ids, so it takes no --prompt or --chat");
  if (!r.takes_ids && (r.input_path || r.in_turns))
    return usage_error(argv[0], "--input and --turns go with --ids");
  if (!r.takes_ids && !r.prompt && !r.chat && isatty(STDIN_FILENO))
    return usage_error(argv[0], "give --prompt TEXT, or --chat for a conversation");
  r.model = arguments.operands[0];
  r.session = arguments.session;
  if (!r.session.workers && r.session.mode != GALOP_MODE_MPI && !r.library_path)
    r.session.workers = default_workers(&r.session);
  r.in_turns |= !r.takes_ids; /* as the text front end speaks */
  r.stops_when_full = r.chat && !r.new_tokens;
  if (!r.new_tokens)
    r.new_tokens = r.chat ? DEFAULT_CHAT_TOKENS : DEFAULT_TOKENS;
  return generate(&r);
}
