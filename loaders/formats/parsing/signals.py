"""Patterns for the descriptions of terminating signals, as psignal(3) and shells print them.

The English ones are those of glibc and musl. The others are from 17 of glibc's locales.
"""

# SIGSEGV, SIGABRT, SIGBUS, SIGILL and SIGFPE.
FAULT_SIGNALS = (
    "Segmentation fault|Aborted|Bus error|Illegal instruction|Floating.point exception|Arithmetic exception"
    r"|Neoprávněný přístup do paměti \(SIGSEGV\)|Neúspěšně ukončen \(SIGABRT\)"
    r"|Chyba na sběrnici \(neplatná adresa\) \(SIGBUS\)|Nedovolená instrukce \(SIGILL\)"
    r"|Výjimka v pohyblivé řádové čárce \(SIGFPE\)|Speicherzugriffsfehler|Abgebrochen|Bus-Zugriffsfehler"
    r"|Ungültiger Maschinenbefehl|Gleitkomma-Ausnahme|Violación de segmento|Abortado|Error del bus"
    r"|Instrucción ilegal|Excepción de coma flotante|Erreur de segmentation|Abandon|Erreur du bus"
    r"|Instruction non permise|Exception en point flottant|Errore di segmentazione|Annullato|Errore di bus"
    r"|Istruzione non consentita|Eccezione in virgola mobile|中止|バスエラー|浮動小数点例外"
    r"|세그멘테이션 오류|중지됨|버스 오류|명령어가 잘못됨|부동 소수점 예외|Segmentatiefout|Afgebroken"
    r"|Busfout|Ongeldige instructie|Drijvendekomma-berekeningsfout|Naruszenie ochrony pamięci|Przerwane"
    r"|Błąd szyny|Błędna instrukcja|Błąd w obliczeniach zmiennoprzecinkowych|Falta de segmentação"
    r"|Erro de bus|Instrução ilegal|Excepção de vírgula flutuante|Falha de segmentação|Erro no barramento"
    r"|Exceção de ponto flutuante|Ошибка сегментирования|Аварийный останов|Ошибка шины"
    r"|Недопустимая инструкция|Исключение в операции с плавающей точкой|Segmenteringsfel"
    r"|Avbruten \(SIGABRT\)|Bussfel|Otillåten instruktion|Flyttalsfel|Parçalama arızası|İptal edildi"
    r"|Veri yolu hatası|Yönerge kuraldışı|Gerçel sayı istisnası|Помилка адресування|Перервано"
    r"|Помилка каналу обміну даними|Помилкова інструкція|Помилка обчислень з рухомою комою|段错误|已放弃"
    r"|总线错误|非法指令|浮点数例外|程式記憶體區段錯誤|匯流排錯誤|無效指令|浮點數例外"
)
SIGNALS = (
    rf"{FAULT_SIGNALS}|Hangup|Interrupt|Quit|Trace/breakpoint trap|Killed|User defined signal [12]"
    r"|Broken pipe|Alarm clock|Terminated|Stack fault|(?:CPU time|File size) limit exceeded"
    r"|(?:Virtual|Profiling) timer expired|I/O possible|Power failure|Bad system call|EMT trap"
    r"|(?:Real-time|Unknown) signal(?: \d+)?|RT\d+"
    # SIGKILL, SIGTERM and SIGINT.
    r"|Zabit \(SIGKILL\)|Ukončen \(SIGTERM\)|Přerušení \(SIGINT\)|Getötet|Beendet|Unterbrechung"
    r"|Terminado \(killed\)|Terminado|Interrupción|Processus arrêté|Complété|Interrompre|Ucciso|Terminato"
    r"|Interruzione|強制終了|割り込み|죽었음|종료됨|인터럽트|Geëlimineerd|Beëindigd|Onderbroken"
    r"|Unicestwiony|Zakończony|Przerwanie|Morto|Interromper|Interrupção|Убито|Завершено|Прерывание|Dödad"
    r"|Avslutad|Avbruten \(SIGINT\)|Süreç durduruldu|Sonlandırıldı|Sistem kesmesi|Вбито|Припинено|Перервати"
    r"|已杀死|已终止|中断|強制結束|終止|中斷"
)
