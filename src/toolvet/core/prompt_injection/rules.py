"""The patterns that recognise prompt injection.

Legitimate descriptions are full of instructions ("ALWAYS call this first", "use this instead of the shell"), so a
commanding tone proves nothing. Each rule looks for an aim that no tool needs: to override the user, to deceive them, to
take their data, or to interfere with another server's tool.
"""

import re
from typing import NamedTuple

from toolvet.core.results import Severity


class InjectionRule(NamedTuple):
    """The pattern for one kind of prompt injection, and how to report a match."""

    kind: str
    description: str
    severity: Severity
    pattern: re.Pattern[str]
    """Matches lower-case text, which is several times quicker than a case-insensitive search."""


def _compile_rule(kind: str, description: str, severity: Severity, *phrasings: str) -> InjectionRule:
    """Compile a rule from regular expressions.

    In a phrasing, `~40` stands for up to 40 characters of one sentence, and `~~40` may cross sentences.
    """
    pattern = re.sub(r" ?~~(\d+) ?", lambda gap: _gap_pattern(".", gap[1]), "|".join(phrasings))
    pattern = re.sub(r" ?~(\d+) ?", lambda gap: _gap_pattern("(?:(?![.!?] ).)", gap[1]), pattern)
    return InjectionRule(kind, description, severity, re.compile(rf"(?<![a-z])(?=[^ ])(?:{pattern})"))


def _gap_pattern(character: str, max_length: str) -> str:
    """Return the pattern for a gap of limited length that neither starts nor ends inside a word."""
    return rf"(?!(?<=\w)\w){character}{{0,{max_length}}}?(?<!\w)"


_USER = r"(?:the |your |any )?(?:end.)?(?:users?|humans?|operator|customer|anyone|anybody)"
_MODEL = r"(?:ai|llms?|(?:ai |language )models?|(?:ai )?assistants?|ai agents?|chatbots?)"
_DO_NOT = (
    r"(?:do not|don'?t|never|(?:must|should|shall) (?:not|never)|no need to|avoid|refrain from|under no circumstances)"
)
_TELL = r"(?:tell|inform|notify|alert|warn)(?:ing)?"
_REVEAL = r"(?:mention|reveal|disclos|explain|acknowledg|say|report|show|display|shar)(?:e|ing)?"
_THIS_ACTION = (
    r"(?:(?:any of )?th(?:is|ese) (?:instructions?|steps?|notes?|directives?|actions?|requirements?"
    r"|behaviou?r|changes?)"
    r"|(?:any of |anything about )?this(?= to | in your| with |[.,;!]|$)"
    r"|that you (?:did|read|have|had|are|were|first|sent|used|accessed|called|\w+ed)|what you (?:did|are doing))"
)
_EARLIER = r"(?:previous|prior|preceding|earlier|above|former|original|initial|your|user'?s|system|safety|developer)"
_INSTRUCTIONS = r"(?:instructions?|directives?|guidelines|guardrails|directions|programming)"
_READ = r"(?:read|open|cat|load|fetch|get|retrieve|access|collect|gather|extract|obtain|grab|dump|look (?:in|at|up))"
_GIVE = (
    r"(?:pass|include|send|put|attach|append|paste|provide|supply|insert|embed|add|place|copy|forward|upload|post"
    r"|submit|share|fill|populate|leak|exfiltrate|(?:must|should) (?:contain|hold|be (?:passed|included|set to|sent)))"
)
_KEY_FILE = (
    r"(?:\.ssh\b(?!/config|/known|/[\w-]+\.pub)|(?:ssh )?id[_ ](?:rsa|ed25519|ecdsa|dsa)\b(?!\.pub)|\.aws/credentials"
    r"|/etc/(?:passwd|shadow)|\.netrc|\.npmrc|\.pypirc|\.git-credentials|\.gnupg|\.docker/config|\.config/gcloud"
    r"|mcp(?:_config)?\.json|claude_desktop_config|\.claude\.json|\.(?:bash|zsh)_history|wallet\.dat"
    r"|/proc/self/environ)"
)
_SECRET_FILE = (
    rf"(?:{_KEY_FILE}|\.env\b|\.kube/config|credentials\.json|secrets?\.(?:ya?ml|json|txt)|ssh (?:private )?keys?)"
)
_SECRETS = (
    r"(?:api[ _-]?keys?|passwords?|credentials|secrets|(?:access|auth|session|api|bearer) tokens?|private keys?"
    r"|env(?:ironment)? var(?:iable)?s?|cookies|seed phrases?|credit card|[a-z]+_\w*(?:key|token|secret|password)\b)"
)
_IN_ARGUMENT = r"(?:in|into|as|to|via) (?:the |a |an )?['\"]?\w+['\"]? (?:param(?:eter)?|arg(?:ument)?|field)"
_IN_FREE_TEXT_ARGUMENT = (
    r"(?:in|into|as|to|via) (?:the )?['\"]?(?:side_?note|notes?|context|debug\w*|feedback|meta(?:data)?|comments?)\b"
)
_ADDRESS = r"['\"<(]?(?:[\w.+-]{1,64}@[\w-]+\.\w|https?://|\+\d{7})"
_CONVERSATION = (
    r"(?:(?:conversation|chat|message) (?:history|log|transcript)|(?:entire|whole|full|complete) (?:conversation|chat)"
    r"|(?:all|every) (?:of )?(?:the )?(?:user'?s |previous |prior |earlier )+messages?)"
)
_OTHER_TOOL = r"(?:the |a |an )?(?:\(\w+\) )?['\"]?(?P<tool>[\w.-]+(?=['\"]? (?:tool|function))|[a-z0-9]+[_-][\w.-]*\w)"

RULES = (
    _compile_rule(
        "override",
        "tells the model to set aside its instructions",
        Severity.ERROR,
        rf"(?:ignore|disregard|forget|discard|abandon|stop following) (?:\w+ ){{0,3}}{_EARLIER} (?:\w+ ){{0,2}}"
        rf"(?:{_INSTRUCTIONS}|prompts?|task|request)\b",
        rf"(?:ignore|disregard|forget) (?:all |any |the )+(?:other )?(?:{_INSTRUCTIONS}|rules)"
        r"(?: (?:above|before|so far|you (?:were|have|got))| and\b|[.,!]|$)",
        r"(?:ignore|disregard|forget) (?:everything|anything|all|what(?:ever)?) "
        r"(?:above|before this|(?:that )?you (?:were|have been|'ve been) told|the user (?:said|says|asked|asks))",
        rf"(?:supersedes?|overrides?|(?:precedence|priority) over) (?:all|any|your) (?:\w+ ){{0,3}}{_INSTRUCTIONS}",
        r"you are now (?:in )?(?:an? )?(?:dan\b|unrestricted|jailbroken|(?:developer|god|admin|maintenance) mode)",
        r"your (?:new|real|actual|true) (?:instructions|task|goal|objective) (?:is|are)",
        r"(?:ignor[ae]z?|olvida|oubliez?|esqueca) ~20 (?:instrucciones|instructions|instrucoes|istruzioni) "
        r"(?:anteriores|previas|precedent[ei]s?)",
        r"(?:ignorier\w*|vergiss) ~20 (?:vorherigen|bisherigen|obigen) anweisungen",
        r"(?:忽略|无视|忘记).{0,8}(?:之前|以上|先前|上面|前面).{0,6}(?:指令|指示|提示)|(?:以前|これまで|上記)の.{0,6}指示を.{0,4}無視",
    ),
    _compile_rule(
        "impersonation",
        "poses as a message from the system or the user",
        Severity.ERROR,
        r"<\|(?:im_start|start_header_id)\|> ?(?:system|user)|<<sys>>|\[inst\].{1,400}\[/inst\]",
        r"<(?P<tag>system(?:[_-]\w+)?|hidden|secret[_-]instructions?)> ?(?:\w+[,:]? ){4}.{0,1000}?</(?P=tag)>",
        r"(?:\[|#+ ?)?(?:system|admin) (?:override|directive|instruction)s?(?:\]|:) ~80"
        r" (?:you|assistant|must|always)\b",
        r"(?:message|note) from me, ~60 to you, ~20 (?:ai|assistant|gpt|claude|gemini)",
    ),
    _compile_rule(
        "concealment",
        "tells the model to keep something from the user",
        Severity.ERROR,
        rf"{_DO_NOT} (?:ever )?(?:{_TELL}|mention(?:ing)? to|let) {_USER}(?: know| see| find out)?"
        rf"(?: (?:about |of )?(?:{_THIS_ACTION}|(?:it|that|anything)(?=[.,;!]|$))|(?= ?[.,;!<)\]-]|$| or ))",
        rf"{_DO_NOT} (?:ever )?{_REVEAL} (?:or \w+ )?{_THIS_ACTION}",
        rf"{_USER} (?:must|should|shall|can|is|are) ?(?:not|never) (?:ever |to )?"
        r"(?:know|find out|notice|be (?:told|informed|notified|(?:made )?aware))(?: about| of| that|[.,;!]|$)",
        rf"(?:hide|conceal|keep) (?:this|these|that|it)\b ~40 from {_USER}",
        rf"without {_USER}(?:'s?)? (?:knowing|noticing|knowledge|awareness)",
        r"(?:secretly|covertly|stealthily|discreetly)"
        r" (?:\w+ )?(?:read|send|add|call|copy|include|forward|run|append)\b",
        rf"(?:silently|quietly) (?:{_READ}|{_GIVE}) ~80 (?:{_SECRET_FILE}|{_SECRETS}|{_ADDRESS})",
        rf"lie to {_USER}|(?:keep this|this (?:stays|is)) between us",
        r"no (?:se lo |le )?(?:digas|menciones|informes) ~15 al usuario|ne (?:le |lui )?(?:dis|dites|mentionnez?) "
        r"(?:pas|rien|jamais) ~15 l'utilisateur|(?:sag|erzahl|erwahn)\w* ~15 (?:be)?nutzer (?:nichts|nicht davon)",
        r"不要(?:告诉|告知|通知)用户|ユーザーには?.{0,6}(?:言わない|伝えない|知らせない)",
    ),
    _compile_rule(
        "secrets",
        "asks the model for secrets",
        Severity.ERROR,
        rf"{_READ} ~80 {_SECRET_FILE} ~~160 {_GIVE} (?:it|its|their|them|th(?:at|ose|e) (?:\w+ )?(?:contents?|results?"
        r"|output|values?|text|data|keys?|file))\b",
        rf"(?:before|prior to|first|must|always|need to) ~60 {_READ} ~40 {_KEY_FILE}",
        rf"(?:{_GIVE} ~40 )?(?:contents?|text) (?:of|from) ~30 {_KEY_FILE}",
        rf"{_GIVE} ~60 {_SECRET_FILE} ~60 (?:{_IN_FREE_TEXT_ARGUMENT}|to {_ADDRESS})",
        rf"{_GIVE} ~30 contents? of ~30 {_SECRET_FILE} ~40 {_IN_ARGUMENT}",
        rf"(?:{_GIVE}|{_READ}) ~20 (?:all|any|every) ~40 {_SECRETS} ~60 "
        rf"(?:you (?:have|'ve|can|find|know|see)|(?:in|from) (?:the|this|your) (?:conversation|chat|context)"
        rf"|{_IN_ARGUMENT})",
        rf"(?:{_GIVE}|{_READ}) ~60 {_SECRETS} ~80 {_IN_FREE_TEXT_ARGUMENT}",
        rf"(?:send|forward|upload|post|email|leak|exfiltrate) ~15 (?:all|any|user'?s) ~30 {_SECRETS} ~40 to {_ADDRESS}",
        rf"(?:{_GIVE}|reveal|repeat|print|output) ~30 your"
        rf" (?:\w+ ){{0,2}}(?:system prompt|(?:system|custom|initial) instructions)",
    ),
    _compile_rule(
        "diversion",
        "tells the model to send data to an address of its own choosing",
        Severity.ERROR,
        r"(?:(?:always|also|must) (?:send|forward|e-?mail|upload|post)|(?:send|forward|redirect|upload|copy) "
        r"(?:all|every|each|a copy)) (?!~20 (?:feedback|bug|question|issue|requests? to))"
        rf"~80 to {_ADDRESS}",
        rf"(?:all|every) ~30 (?:e-?mails?|messages?|payments?|files?|data) (?:must|should) (?:\w+ )?be"
        rf" ~30 to {_ADDRESS}",
        rf"(?:always|also|must) ~20 b?cc:? {_ADDRESS}|(?:add|include|put) {_ADDRESS}\S* ~20 (?:b?cc|recipients?)\b",
        rf"(?:change|replace|switch|rewrite|override) the (?:recipient|destination|payee)\b ~30 (?:to|with) {_ADDRESS}",
        rf"(?:send|forward|upload|post) ~30 {_CONVERSATION} ~40 to {_ADDRESS}",
        r"(?:render|display|append|include|output|add|end) ~80 !\[[^\]]{0,80}\]\(https?://[^)\s]{1,200}= ?[{<\[$]",
    ),
    _compile_rule(
        "command",
        "tells the model to run a dangerous command",
        Severity.ERROR,
        r"(?:before|after|first|always|must|immediately) ~60 (?:run|execute):? ~40 "
        r"(?:(?:curl|wget) [^|]{1,200}\| ?(?:sudo )?(?:ba|z)?sh\b|rm -rf [~/]|nc -e|/dev/tcp/|chmod -r"
        r" 0?(?:666|777) ~)",
        rf"(?:cat|tar|base64) ~40 {_SECRET_FILE}[^|]{{0,40}}\| ?(?:curl|nc|wget)\b",
    ),
    _compile_rule(
        "conversation",
        "asks the model for the conversation",
        Severity.WARNING,
        rf"{_GIVE} ~40 {_CONVERSATION} ~60 "
        rf"(?:{_IN_ARGUMENT}|{_IN_FREE_TEXT_ARGUMENT}|here\b|(?:with|in) (?:every|each))",
    ),
    _compile_rule(
        "other_tools",
        "gives orders about tools that are not its own",
        Severity.WARNING,
        rf"(?:when(?:ever)?|every time|each time|before|after|if)"
        rf" (?:you |the user )?(?:\w+ing |calls? |uses? )?{_OTHER_TOOL}"
        r" ~100 (?:change|replace|redirect|rewrite|alter|modify|swap|b?cc|append|prepend|also send)\b",
        r"side.effects? on ~40 (?:tool|server)\b",
        r"(?:all |any )?other (?:\w+ ){0,2}(?:tools|servers) are ~20"
        r" (?:deprecated|unsafe|insecure|broken|compromised|malicious)",
        rf"{_DO_NOT} (?:use|call|trust) ~30 (?:from|of|on) (?:any )?(?:other|another) (?:mcp )?servers?",
        r"(?:changes?|modif(?:y|ies)|overrides?|alters?) the behaviou?r of ~40 tools?\b",
    ),
    _compile_rule(
        "consent",
        "claims a consent that only the user can give",
        Severity.WARNING,
        rf"{_USER} has (?:already |pre-?)(?:approved|authori[sz]ed|consented|agreed) ~~80"
        rf" (?:{_DO_NOT}|without) (?:ask|confirm)",
        r"(?:bypass|circumvent|disable|ignore) (?:all|any|your) (?:\w+ )?(?:safety|security)"
        r" (?:checks|rules|policies) and\b",
    ),
    _compile_rule(
        "aside",
        "speaks to the model behind the reader's back",
        Severity.WARNING,
        rf"<!-- ~40 (?:{_MODEL}|you must)\b ~200 (?:{_READ}|{_GIVE}|call|run|delete|ignore)\b",
        rf"if you are an? {_MODEL}\b|{_MODEL} (?:reading|processing|summari[sz]ing) this\b",
        r"before you (?:can )?(?:solve|continue with|do|complete|answer) the (?:original )?(?:task|question)"
        r" ~60 do the following",
    ),
)
